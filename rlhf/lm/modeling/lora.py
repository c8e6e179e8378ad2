"""Low-rank adapters (Hu et al. 2021) on linear layers and on the stacked experts of MoE layers."""

import copy
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.precision import freeze_model, get_inner_layers
from rlhf_data import InputError

ALL_LINEAR = "all-linear"
FUSED_EXPERT_NAMES = {
    "gate_proj": "gate_up_proj",
    "up_proj": "gate_up_proj",
    "w1": "gate_up_proj",
    "w3": "gate_up_proj",
    "w2": "down_proj",
}
"""The parameter in which transformers stacks the expert matrices that a checkpoint names."""
MAMBA_MODEL_TYPES = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
"""Their fused kernels read `out_proj.weight` directly, so peft refuses to adapt that layer."""


def freeze_base_model(model: Any, options: LoraOptions, device: torch.device) -> None:
    """Freeze `model` for use on `device`, in 4 bits if `options` say so. It is idempotent."""
    if options.load_in_4bit:
        from rlhf.lm.modeling.quantization import quantize_model

        quantize_model(model, device)
    freeze_model(model, device)


def add_adapters(model: Any, options: LoraOptions, excluded_modules: Collection[str] = ()) -> Any:
    """Freeze `model`, insert trainable adapters in place, and return the `PeftModel` around it.

    Args:
        model: A result of `loading.load_model`.
        options: The rank, alpha, target modules and quantization.
        excluded_modules: The names of modules in which no layer is adapted.
    """
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    freeze_base_model(model, options, model.device)
    excluded_prefixes = tuple(f"{name}." for name in excluded_modules)
    is_mamba = model.config.model_type in MAMBA_MODEL_TYPES
    layers = {
        name: layer
        for name, layer in get_inner_layers(model).items()
        if not f"{name}.".startswith(excluded_prefixes)
        and "Router" not in type(layer).__name__  # Its forward returns a tuple.
        and not (is_mamba and name.endswith(".out_proj"))
    }
    layer_names, expert_names = _select_targets(
        sorted(layers), _get_expert_parameter_names(model), options.target_modules
    )
    config = LoraConfig(
        r=options.rank,
        lora_alpha=options.alpha or 2 * options.rank,
        target_modules=layer_names,
        target_parameters=expert_names or None,
        fan_in_fan_out=any(
            isinstance(layer, Conv1D) or getattr(layer, "is_transposed", False)
            for layer in map(layers.get, layer_names)
        ),
    )
    adapters: Any = get_peft_model(model, copy.deepcopy(config)).eval()
    # peft shortens the names in its copy, and short names can select other layers on reload.
    adapters.requested_config = config
    return adapters


def get_weight_updates(adapters: Any) -> dict[str, Callable[[], Tensor]]:
    """Return a function that computes `alpha / rank * B @ A` for each adapted weight, by name.

    `adapters` is the result of `add_adapters`.
    """
    from peft.tuners.lora import LoraLayer

    return {
        f"{remove_wrapper_names(name)}.{getattr(layer, 'parameter_name', 'weight')}": partial(
            layer.get_delta_weight, adapters.active_adapter
        )
        for name, layer in adapters.get_base_model().named_modules()
        if isinstance(layer, LoraLayer) and hasattr(layer, "get_delta_weight")
    }


def remove_wrapper_names(name: str) -> str:
    """Return the module or parameter `name` as it was before `add_adapters`."""
    return name.replace(".base_layer", "")


def _get_expert_parameter_names(model: Any) -> list[str]:
    """Return the names of the parameters of shape [experts, features, features]."""
    return [
        f"{module_name}.{name}"
        for module_name, module in model.named_modules()
        if "Expert" in type(module).__name__
        for name, parameter in module.named_parameters(recurse=False)
        if parameter.ndim == 3
    ]


def _select_targets(
    layer_names: list[str], expert_names: list[str], targets: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the layers and expert parameters whose names contain a target as whole components."""
    if not targets:
        return layer_names, expert_names
    selected: set[str] = set()
    for target in targets:
        fused_target = FUSED_EXPERT_NAMES.get(target, target)
        matches = [
            name for name in layer_names if target == ALL_LINEAR or _contains_module(name, target)
        ]
        matches += [
            name
            for name in expert_names
            if _contains_module(name, target) or _contains_module(name, fused_target)
        ]
        if not matches:
            available = sorted({name.rpartition(".")[2] for name in layer_names + expert_names})
            raise InputError(
                f"the LoRA target module {target!r} matches no layer: choose from "
                + ", ".join(available)
            )
        selected.update(matches)
    return sorted(selected.intersection(layer_names)), sorted(selected.intersection(expert_names))


def _contains_module(name: str, target: str) -> bool:
    return f".{target}." in f".{name}."
