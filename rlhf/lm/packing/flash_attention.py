"""Attention over a packed row in one call of torch's variable-length FlashAttention kernel.

Each response is one sequence of the call. Its keys are gathered from the prefix, its prompt and
itself, and its queries are the tokens that no earlier sequence has covered. The kernel aligns the
causal mask to the last key, so those queries attend exactly as in their own sequence.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rlhf.lm.packing.fast_cuda import uses_fast_cuda
from rlhf.lm.packing.kernels import get_autocast_dtype
from rlhf.lm.packing.layout import PackedLayout, copy_to_device

MAX_HEAD_DIM = 256
MAX_SAVED_KEY_RATIO, MAX_KEY_RATIO = 2, 16
"""Limits on gathered keys per token of the row. Above the first, the backward pass gathers them
again. Above the second, block attention is used, which reads a prompt once for many responses."""


@dataclass(frozen=True)
class FlashSequences:
    """The N sequences of one kernel call, as int32 tensors that index its queries and keys."""

    query_offsets: Tensor  # [N + 1]
    key_offsets: Tensor  # [N + 1]
    max_query_count: int
    max_key_count: int
    key_counts: Tensor | None = None
    """[N]. With None, a sequence's keys end where those of the next one start."""


def call_flash_kernel(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sequences: FlashSequences,
    scaling: float | None,
    is_causal: bool = False,
    sliding_window: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the output [queries, heads, D] and the log-sum-exp of the scores [heads, queries].

    This calls the operator under `torch.nn.attention.varlen`, which may select other backends.

    Args:
        query: [queries, heads, D].
        key: [keys, key-value heads, D].
        value: Shaped like `key`.
        sequences: Which queries attend to which keys.
        scaling: Multiplies the scores. None selects `D ** -0.5`.
        is_causal: Whether to apply a causal mask, aligned to each sequence's last key.
        sliding_window: With `is_causal`, the most keys that a query attends to.
    """
    output, log_sum_exp, *_ = torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        sequences.query_offsets,
        sequences.key_offsets,
        sequences.max_query_count,
        sequences.max_key_count,
        dropout_p=0.0,
        is_causal=is_causal,
        return_debug_mask=False,
        scale=scaling,
        window_size_left=None if sliding_window is None else sliding_window - 1,
        window_size_right=None if sliding_window is None else 0,
        seqused_k=sequences.key_counts,
    )
    return output, log_sum_exp


def supports_flash(query: Tensor, value: Tensor, options: dict[str, Any]) -> bool:
    """Return whether the kernel accepts a layer's tensors [B, heads, L, D] and `options`."""
    head_dim = query.shape[-1]
    return (
        uses_fast_cuda(query.device)
        and torch.version.cuda is not None
        and torch.backends.cuda.is_flash_attention_available()
        and get_autocast_dtype(query) == torch.bfloat16
        and head_dim == value.shape[-1] <= MAX_HEAD_DIM
        and head_dim % 8 == 0
        and all(options.get(name) is None for name in ("softcap", "position_bias", "s_aux"))
    )


def is_flash_efficient(
    query: Tensor, value: Tensor, layout: PackedLayout, options: dict[str, Any]
) -> bool:
    """Return whether the kernel is supported, and `layout` gathers few enough keys for it."""
    if not supports_flash(query, value, options):
        return False
    return sum(map(len, layout.sequences)) <= MAX_KEY_RATIO * len(layout.token_ids)


def compute_flash_attention(
    query: Tensor, key: Tensor, value: Tensor, layout: PackedLayout, options: dict[str, Any]
) -> Tensor:
    """[1, heads, L, D] for `query`, `key` and `value` -> [1, L, heads, D]."""
    if "flash" not in layout.attention_plans:
        layout.attention_plans["flash"] = _create_plan(layout, query.device)
    key_indices, sequences = layout.attention_plans["flash"]

    def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if len(key_indices) > len(query):
            # Unlike `index_select`, `embedding` sums repeated rows' gradients without atomics.
            key, value = (
                nn.functional.embedding(key_indices, x.flatten(1)).unflatten(1, x.shape[1:])
                for x in (key, value)
            )
        scaling, window = options.get("scaling"), options.get("sliding_window")
        return call_flash_kernel(query, key, value, sequences, scaling, True, window)[0][None]

    rows = [x.squeeze(0).transpose(0, 1).to(get_autocast_dtype(x)) for x in (query, key, value)]
    if torch.is_grad_enabled() and len(key_indices) > MAX_SAVED_KEY_RATIO * len(rows[0]):
        return checkpoint(compute_attention, *rows, use_reentrant=False, preserve_rng_state=False)
    return compute_attention(*rows)


def _create_plan(layout: PackedLayout, device: torch.device) -> tuple[Tensor, FlashSequences]:
    """Return the row indices of the gathered keys, and the sequences of the call."""
    query_offsets, key_indices = [0], []
    for sequence in layout.sequences:
        if len(sequence) and sequence[-1] >= query_offsets[-1]:
            query_offsets.append(int(sequence[-1]) + 1)
            key_indices.append(sequence)
    key_counts = [len(indices) for indices in key_indices]
    return copy_to_device(np.concatenate(key_indices), device), FlashSequences(
        query_offsets=copy_to_device(query_offsets, device, torch.int32),
        key_offsets=copy_to_device(np.cumsum([0, *key_counts]), device, torch.int32),
        max_query_count=int(np.diff(query_offsets).max()),
        max_key_count=max(key_counts),
    )
