"""Estimates of the memory that a model needs, from which budgets are set."""

import ctypes
import platform
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from rlhf.runtime.devices import get_compute_dtype

SAVED_VALUES_PER_FEATURE = 1.5
"""Activations saved for each input or output feature of a matrix, including norms and attention."""


def get_free_memory(device: torch.device) -> int:
    """Return the bytes that this process can still allocate on the CUDA `device`."""
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    limit = int(total_bytes * torch.cuda.get_per_process_memory_fraction(device.index))
    usable_bytes = min(limit, free_bytes + torch.cuda.memory_reserved(device))
    return usable_bytes - torch.cuda.memory_allocated(device)


def release_free_heap() -> None:
    """Return the unused pages of glibc's heap to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def estimate_optimizer_bytes(model: Any) -> int:
    """Return the bytes of this rank's gradients, Adam moments and bfloat16 copies of weights."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return 14 * sum((x.to_local() if isinstance(x, DTensor) else x).numel() for x in weights)


def estimate_activation_bytes(model: Any) -> int:
    """Return the bytes that `model` saves per token for the backward pass."""
    active_experts = getattr(model.config.get_text_config(), "num_experts_per_tok", None) or 1
    feature_count = 0
    for name, weight in model.base_model.named_parameters():
        if weight.ndim >= 2 and weight is not model.get_input_embeddings().weight:
            copies = active_experts if weight.ndim == 3 else "lora_B" not in name
            shape = getattr(weight, "quant_state", weight).shape  # 4-bit weights are flattened.
            feature_count += copies * sum(shape[-2:])
    return int(SAVED_VALUES_PER_FEATURE * feature_count * get_compute_dtype(model.device).itemsize)


def estimate_cache_bytes(model: Any) -> int:
    """Return the bytes of keys and values that `model` caches per token during generation."""
    config = model.config.get_text_config()
    head_count = getattr(config, "num_attention_heads", None) or 1
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // head_count
    width = (getattr(config, "num_key_value_heads", None) or head_count) * head_dim
    return 2 * config.num_hidden_layers * width * get_compute_dtype(model.device).itemsize
