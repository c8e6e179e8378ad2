"""Mixed precision for trained models, and reduced precision for frozen ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from rlhf.lm.packing.patches import patch_centered_head
from rlhf.runtime.devices import autocast, get_compute_dtype


def freeze_model(model: Any, device: torch.device) -> None:
    """Disable gradients. Inner matrices take the compute dtype of `device`; the rest, float32."""
    model.requires_grad_(False)
    inner_weights, compute_dtype = _get_inner_weights(model), get_compute_dtype(device)
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_floating_point():
            tensor.data = tensor.to(compute_dtype if tensor in inner_weights else torch.float32)


def get_inner_layers(model: Any) -> dict[str, nn.Module]:
    """Return the linear layers of `model` by name, except for its output layer."""
    inner = set(model.base_model.modules()) - {model.get_output_embeddings()}
    named = model.named_modules()
    return {name: x for name, x in named if x in inner and isinstance(x, nn.Linear | Conv1D)}


def _get_inner_weights(model: Any) -> set[nn.Parameter]:
    return {weight for layer in get_inner_layers(model).values() for weight in layer.parameters()}


@contextmanager
def mixed_precision(model: Any) -> Iterator[None]:
    """Run the causal language model `model` under autocast, with a centered output layer."""
    with patch_centered_head(model, get_compute_dtype(model.device)), autocast(model.device):
        yield


@contextmanager
def cast_inner_weights(model: Any) -> Iterator[None]:
    """Hold the inner matrices in the compute dtype, for many passes without gradients."""
    compute_dtype = get_compute_dtype(model.device)
    originals = {x: x.data for x in _get_inner_weights(model) if x.dtype == torch.float32}
    try:
        for weight, data in originals.items():
            weight.data = data.to(compute_dtype)
        yield
    finally:
        for weight, data in originals.items():
            weight.data = data
