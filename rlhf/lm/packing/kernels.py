"""Tensor functions that make fewer passes over memory than their plain equivalents.

Shapes: N rows of logits, V vocabulary entries.
"""

import os
import shutil
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.packing.fast_cuda import uses_fast_cuda

MIN_COMPILED_ELEMENTS = 2**22
"""Smaller inputs are bound by launch overhead, which compiling does not reduce."""
CPU_LOGIT_ROWS, GPU_LOGIT_ROWS = 16, 1024
CPU_WEIGHT_ROWS, GPU_WEIGHT_ROWS = 256, 16_384
"""Rows processed together: few enough for a CPU's cache, or enough to occupy a GPU."""


def get_autocast_dtype(tensor: Tensor) -> torch.dtype:
    """Return the dtype in which a matrix product of `tensor` would run."""
    device_type = tensor.device.type
    is_autocast = torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if is_autocast else tensor.dtype


def should_compile(tensor: Tensor) -> bool:
    """Return whether a function of `tensor` should run as fused kernels from `torch.compile`."""
    return (
        tensor.numel() >= MIN_COMPILED_ELEMENTS
        and uses_fast_cuda(tensor.device)
        and _has_compiler()
    )


@cache
def _has_compiler() -> bool:
    """Triton builds its launchers with a C compiler, which runtime-only images do not have."""
    return bool(find_spec("triton") and shutil.which(os.environ.get("CC", "gcc")))


@cache
def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` compiled for any token count."""
    return torch.compile(function, dynamic=True)


def compute_rms_norm(states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Return `weight * states / rms(states)` over the last dimension, in the autocast dtype."""
    if not uses_fast_cuda(states.device):
        return _RMSNorm.apply(states, weight, epsilon)
    function = compile_function(_compute_cuda_rms_norm) if should_compile(states) else None
    return (function or _compute_cuda_rms_norm)(states, weight, epsilon, get_autocast_dtype(states))


def _compute_cuda_rms_norm(
    states: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype
) -> Tensor:
    return torch.rms_norm(states, weight.shape, weight.to(states.dtype), epsilon).to(dtype)


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        norm = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32)
        inverse_rms = norm.square_().div_(states.shape[-1]).add_(epsilon).rsqrt_()
        normalized = (states * inverse_rms).to(get_autocast_dtype(states))
        weight = weight.to(normalized.dtype)
        ctx.save_for_backward(normalized, weight, inverse_rms)
        return normalized * weight

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        normalized, weight, inverse_rms = ctx.saved_tensors
        product = grad_output * normalized
        radial = (product @ weight)[..., None] / len(weight)
        tangential = (grad_output * weight).addcmul_(normalized, radial, value=-1)
        return tangential.float().mul_(inverse_rms), product.flatten(0, -2).sum(0), None


class CenterWeights(torch.autograd.Function):
    """`(weight - weight.detach().mean(0)).to(dtype)`, without a second whole float32 matrix."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, dtype: torch.dtype) -> Tensor:
        mean, centered = weight.mean(0), torch.empty_like(weight, dtype=dtype)
        row_count = CPU_WEIGHT_ROWS if weight.is_cpu else GPU_WEIGHT_ROWS
        for source, target in zip(weight.split(row_count), centered.split(row_count), strict=True):
            target.copy_(source - mean)
        return centered

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        return grad_output, None


def select_log_probs(logits: Tensor, token_ids: Tensor, temperature: float) -> Tensor:
    """Return float32 `log_softmax(logits / temperature)` at `token_ids`: [N, V], [N] -> [N]."""
    if should_compile(logits):
        return compile_function(_select_log_probs_fused)(logits, token_ids, temperature)
    return _SelectiveLogSoftmax.apply(logits, token_ids, temperature)


def _select_log_probs_fused(logits: Tensor, token_ids: Tensor, temperature: float) -> Tensor:
    """A mask replaces `gather`, whose gradient would be a separate float32 tensor [N, V]."""
    scaled = logits.float() / temperature
    is_selected = torch.arange(logits.shape[-1], device=logits.device) == token_ids[:, None]
    return torch.where(is_selected, scaled, 0).sum(-1) - scaled.logsumexp(-1)


class _SelectiveLogSoftmax(torch.autograd.Function):
    """Processes a few rows at a time, so that no float32 copy of all the logits exists."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, token_ids: Tensor, temperature: float) -> Tensor:
        ctx.save_for_backward(logits, token_ids)
        ctx.temperature = temperature
        selected = logits.new_empty(len(logits), dtype=torch.float32)
        for rows in get_row_slices(logits):
            log_probs = apply_temperature(logits[rows], temperature).log_softmax(-1)
            selected[rows] = log_probs.gather(-1, token_ids[rows, None]).squeeze(-1)
        return selected

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        logits, token_ids = ctx.saved_tensors
        scaled, grad_logits = grad_output[:, None] / ctx.temperature, torch.empty_like(logits)
        for rows in get_row_slices(logits):
            block = apply_temperature(logits[rows], ctx.temperature).softmax(-1).mul_(-scaled[rows])
            grad_logits[rows] = block.scatter_add_(-1, token_ids[rows, None], scaled[rows])
        return grad_logits, None, None


@torch.no_grad()
def compute_entropy(logits: Tensor, temperature: float) -> Tensor:
    """Return the entropy of `softmax(logits / temperature)` in nats, detached: [N, V] -> [N]."""
    if should_compile(logits):
        return compile_function(_compute_entropy_fused)(logits.detach(), temperature)
    entropy = logits.new_empty(len(logits), dtype=torch.float32)
    for rows in get_row_slices(logits):
        probabilities = apply_temperature(logits[rows], temperature).softmax(-1)
        entropy[rows] = torch.special.entr(probabilities).sum(-1)
    return entropy


def _compute_entropy_fused(logits: Tensor, temperature: float) -> Tensor:
    return torch.special.entr((logits.float() / temperature).softmax(-1)).sum(-1)


def get_row_slices(logits: Tensor) -> list[slice]:
    """Return the blocks of rows in which to process `logits` [N, V]."""
    row_count = CPU_LOGIT_ROWS if logits.is_cpu else GPU_LOGIT_ROWS
    return [slice(start, start + row_count) for start in range(0, len(logits), row_count)]


def apply_temperature(logits: Tensor, temperature: float) -> Tensor:
    """Return `logits / temperature` in float32."""
    return logits.float() if temperature == 1 else logits.float() / temperature
