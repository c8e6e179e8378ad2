"""Loading a model's weights for training or inference.

Models stay in evaluation mode even while they train. That disables every form of dropout, so
PPO's probability ratio starts at 1 and a resumed run repeats exactly.
"""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rlhf.lm.modeling import fsdp, hub
from rlhf.lm.modeling.architectures import is_classifier, is_encoder
from rlhf.lm.modeling.lora import freeze_base_model
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.precision import freeze_model
from rlhf.lm.modeling.pretrained import load_weights
from rlhf.lm.packing.patches import apply_patches
from rlhf.runtime.devices import (
    configure_allocator,
    get_compute_dtype,
    get_cpu_count,
    get_default_device,
)
from rlhf_data import InputError


def load_model(
    model_class: Any,
    name: str,
    frozen: bool = False,
    *,
    scalar_head: bool = False,
    lora: LoraOptions | None = None,
    layer_count: int | None = None,
    **options: Any,
) -> Any:
    """Load a float32 model onto the default device. A checkpoint that lacks a weight is refused.

    Args:
        model_class: One of transformers' Auto classes, or a model class.
        name: A hub name, or a model, run or adapter directory. An adapter is merged into its base.
        frozen: Apply `freeze_model`. The matrices then need never exist in float32.
        scalar_head: Load a classifier with one output. A checkpoint that is not a classifier, or
            that has several labels, gets a new head whose last layer is zero.
        lora: The adapters that will be added, if any. The base is then frozen before it moves to
            the device, which never holds its matrices in float32.
        layer_count: Load only this many of the first transformer blocks.
        options: Further arguments of `from_pretrained`.
    """
    _configure_process()
    device, config = get_default_device(), hub.load_config(name)
    if model_class.__name__ == "AutoModelForCausalLM":
        _check_is_causal(name, config)
    if layer_count:
        _truncate_layers(config.get_text_config(), layer_count)
    checkpoint_dtype = config.dtype
    is_reduced = frozen or (lora is not None and lora.load_in_4bit)
    keeps_dtype = is_reduced and get_compute_dtype(device) == torch.bfloat16
    options["dtype"] = "auto" if keeps_dtype and not hub.find_adapter_base(name) else torch.float32
    with hub.handle_load_errors(name), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # A new head is the same in every process.
        model = load_weights(model_class, name, config, scalar_head, options)
    model.checkpoint_dtype = checkpoint_dtype
    path = Path(hub.resolve_model_path(name))
    model.checkpoint_name = str(path.resolve()) if path.is_dir() else name
    if lora:
        freeze_base_model(model, lora, device)
    elif frozen:
        freeze_model(model, device)
    apply_patches(model)
    return model.to(device).eval()


def prepare_all_weights(model: Any, packed: bool) -> None:
    """Prepare full fine-tuning, with FSDP if the launcher asks for it.

    Args:
        model: The model to train.
        packed: Whether the model runs on packed batches, which FSDP requires.
    """
    # A sparse gradient saves each backward pass a tensor of the size of the vocabulary.
    model.get_input_embeddings().sparse = model.device.type == "cpu"
    fsdp.shard_model(model, packed)


def get_trainable_parameters(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters of `model` that require a gradient, by name."""
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def _truncate_layers(config: Any, layer_count: int) -> None:
    """Shorten `config` to `layer_count` blocks, with its lists that have one entry per block."""
    for key, value in list(vars(config).items()):
        if "layer" in key and isinstance(value, list) and len(value) == config.num_hidden_layers:
            setattr(config, key, value[:layer_count])
    config.num_hidden_layers = layer_count


def _check_is_causal(name: str, config: Any) -> None:
    """transformers would load both: a classifier through tied embeddings, BERT as a decoder."""
    if is_classifier(config):
        raise InputError(f"{name} is a classifier or reward model: it has no lm_head to generate")
    if is_encoder(config) and not config.is_encoder_decoder:
        raise InputError(f"{name} is an encoder ({config.model_type}), not a causal language model")


def _configure_process() -> None:
    configure_allocator()
    # With this variable, only the main process would read the weights.
    os.environ.pop("FSDP_CPU_RAM_EFFICIENT_LOADING", None)
    # Launchers limit each process to one thread by default.
    is_launched = "ACCELERATE_DYNAMO_BACKEND" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
    if is_launched and torch.get_num_threads() == 1:
        torch.set_num_threads(get_cpu_count())
