"""Reading pretrained weights into a model, and verifying that none is missing."""

import copy
from typing import Any

from torch import nn

from rlhf.lm.modeling import hub
from rlhf.lm.modeling.adapters import merge_saved_adapter
from rlhf.lm.modeling.architectures import get_head_modules, get_output_layer, is_classifier
from rlhf_data import InputError

DEQUANTIZED_METHODS = ("fp8", "mxfp4")
"""The quantization methods that transformers converts to plain weights with no other library."""


def load_weights(
    model_class: Any, name: str, config: Any, scalar_head: bool, options: dict[str, Any]
) -> Any:
    """Load a checkpoint, and raise `InputError` if a weight is missing or has the wrong shape.

    Args:
        model_class: One of transformers' Auto classes, or a model class.
        name: A hub name, or a model, run or adapter directory.
        config: The checkpoint's config, which is not modified.
        scalar_head: See `loading.load_model`.
        options: Further arguments of `from_pretrained`.
    """
    allows_missing_head = scalar_head and not is_classifier(config)
    config = copy.deepcopy(config)
    if scalar_head and config.num_labels != 1:
        config.num_labels, config.problem_type = 1, None
    model, missing, mismatched, unused = _read_checkpoint(model_class, name, config, options)
    if scalar_head:
        head = get_head_modules(model)
        head_keys = {key for prefix in head for key in head[prefix].state_dict(prefix=f"{prefix}.")}
        if head_keys & (missing | mismatched):
            for parameter in get_output_layer(model).parameters():
                nn.init.zeros_(parameter)
        missing -= head_keys if allows_missing_head else set()
        mismatched -= head_keys
    if missing:
        other = f", and its {min(unused)} is not used" if unused else ""
        raise InputError(f"{name} is not a {type(model).__name__}: it has no {min(missing)}{other}")
    if mismatched:
        raise InputError(f"{name} has a {min(mismatched)} whose shape contradicts its config.json")
    return model


def _read_checkpoint(
    model_class: Any, name: str, config: Any, options: dict[str, Any]
) -> tuple[Any, set[str], set[str], set[str]]:
    """Return the model, and the names of the missing, mismatched and unused weights."""
    if base := hub.find_adapter_base(name):
        model, missing, mismatched, unused = _read_checkpoint(model_class, base, config, options)
        model, replaced = merge_saved_adapter(model, name)
        return model, missing - replaced, mismatched - replaced, unused
    config.quantization_config = _get_dequantization_config(name)
    if config.quantization_config is None:
        del config.quantization_config
    if getattr(model_class, "config_class", None) is type(config.get_text_config()):
        config = config.get_text_config()
    model, report = model_class.from_pretrained(
        hub.resolve_model_path(name),
        config=config,
        trust_remote_code=False,
        use_safetensors=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **options,
    )
    if model.base_model is model and hasattr(model, "model"):
        model.base_model_prefix = "model"  # Llama 4 declares the prefix of its multimodal class.
    mismatched = {key for key, *_ in report["mismatched_keys"]}
    return model, set(report["missing_keys"]), mismatched, set(report["unexpected_keys"])


def _get_dequantization_config(name: str) -> dict[str, Any] | None:
    config = hub.load_config(name)
    candidates = config, config.get_text_config()
    found = [getattr(candidate, "quantization_config", None) for candidate in candidates]
    if not (quantization := found[0] or found[1]):
        return None
    method = quantization.get("quant_method", "bitsandbytes")
    if method not in DEQUANTIZED_METHODS:
        raise InputError(
            f"{name} is quantized with {method}, which is not supported: use the unquantized model"
        )
    return dict(quantization) | {"dequantize": True}
