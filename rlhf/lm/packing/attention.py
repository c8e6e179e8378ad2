"""Attention over a packed row, in blocks of queries that each read only their visible keys.

Shapes: L tokens in the row, Q queries and S keys in a block, H heads, D features per head.
"""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from rlhf.lm.packing.flash_attention import compute_flash_attention, is_flash_efficient
from rlhf.lm.packing.layout import PackedLayout, copy_to_device

CPU_BLOCK_SIZE, GPU_BLOCK_SIZE = 256, 2048
"""Queries in a block. Masked keys dominate the overhead on a CPU, and kernel launches on a GPU."""
MAX_MATERIALIZED_KEYS = 2048
"""Blocks with more keys do not save their attention weights for the backward pass."""
LARGE_SCORE = 16
"""Bfloat16 is too coarse for a head whose scores are this large. The probe at start-up marks such
layers, and their scores are computed in float32."""


def compute_packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """An attention function for transformers. Without `layout` or `kv_cache`, it is plain SDPA.

    Args:
        module: The attention layer.
        query: [B, H, L, D].
        key: [B, key-value heads, L, D].
        value: Shaped like `key`.
        attention_mask: Used by plain SDPA only.
        **options: The layer's options and the extra keyword arguments of the model's call.
            `layout` is the `PackedLayout` of the row. `kv_cache` is a `SharedPromptCache`, which
            stores the prompts if there is a layout, and otherwise runs a decoding step.

    Returns:
        The output [B, L, H, D], and None for the attention weights.
    """
    layout, kv_cache = options.pop("layout", None), options.pop("kv_cache", None)
    if layout is None and kv_cache is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    if layout is None:
        return kv_cache.compute_attention(module, query, key, value, options), None
    if kv_cache is not None:
        kv_cache.store_prompts(query, key, value, layout, options)
    if is_flash_efficient(query, value, layout, options):
        return compute_flash_attention(query, key, value, layout, options), None
    if "blocks" not in layout.attention_plans:
        layout.attention_plans["blocks"] = BlockPlan(layout, query.device)
    plan: BlockPlan = layout.attention_plans["blocks"]
    masks = plan.get_masks(options.get("sliding_window"), value.dtype)
    queries = query.split(plan.query_counts, 2)
    blocks = zip(queries, plan.gather_keys(key, 2), plan.gather_keys(value, 2), masks, strict=True)
    return torch.cat([_attend_block(module, *block, options) for block in blocks], dim=1), None


class BlockPlan:
    """The division of a packed row into blocks of queries, with the keys and mask of each."""

    def __init__(self, layout: PackedLayout, device: torch.device) -> None:
        block_size = CPU_BLOCK_SIZE if device.type == "cpu" else GPU_BLOCK_SIZE
        sizes, branches = layout.sizes, torch.from_numpy(layout.branches)
        group_ids = np.repeat(np.arange(len(sizes)), sizes)
        self._coordinates = copy_to_device([layout.positions, layout.branches, group_ids], device)
        self.query_counts: list[int] = []
        key_indices = []
        for start, stop in pairwise([0, *accumulate(_merge_short_groups(sizes, block_size // 2))]):
            prefix = torch.arange(min(start, sizes[0]))
            for block in torch.arange(start, stop).chunk(1 + (stop - start) // block_size):
                if len(block):
                    earlier = torch.arange(start, int(block[0]))
                    visible = (branches[earlier] == 0) | (branches[earlier] == branches[block[0]])
                    key_indices.append(torch.cat([prefix, earlier[visible], block]))
                    self.query_counts.append(len(block))
        self._key_indices = copy_to_device(torch.cat(key_indices).numpy(), device)
        self._key_counts = [len(indices) for indices in key_indices]
        self.masks: dict[int | None, list[Tensor]] = {}

    def gather_keys(self, row: Tensor, dim: int) -> list[Tensor]:
        """Return each block's keys from `row`, whose dimension `dim` has length L."""
        return list(row.index_select(dim, self._key_indices).split(self._key_counts, dim))

    def get_masks(self, sliding_window: int | None, dtype: torch.dtype) -> list[Tensor]:
        """Return each block's additive mask [Q, S]."""
        if sliding_window not in self.masks:
            queries = self._coordinates.split(self.query_counts, 1)
            blocks = zip(queries, self.gather_keys(self._coordinates, 1), strict=True)
            self.masks[sliding_window] = [
                _compute_visibility(*block, sliding_window).to(dtype).log_() for block in blocks
            ]
        return self.masks[sliding_window]


def _merge_short_groups(sizes: list[int], max_size: int) -> list[int]:
    """Merge adjacent groups up to `max_size` tokens, for fewer calls. The prefix is not merged."""
    merged = sizes[:2]
    for size in sizes[2:]:
        if merged[-1] + size <= max_size:
            merged[-1] += size
        else:
            merged.append(size)
    return merged


def _compute_visibility(queries: Tensor, keys: Tensor, sliding_window: int | None) -> Tensor:
    """[3, Q], [3, S] -> [Q, S], from each token's position, branch and group."""
    distance = queries[0, :, None] - keys[0]
    is_ancestor = (keys[1:, None] == 0) | (queries[1:, :, None] == keys[1:, None])
    visible = (distance >= 0) & is_ancestor.all(0)
    return visible if sliding_window is None else visible & (distance < sliding_window)


def _attend_block(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, options: dict[str, Any]
) -> Tensor:
    """-> [1, Q, H, D]. On a CPU, plain matrix products are faster than torch's fused kernel."""
    if not query.is_cpu or key.shape[2] > MAX_MATERIALIZED_KEYS:
        return sdpa_attention_forward(module, query, key, value, mask[None, None], **options)[0]
    _, head_count, query_count, head_dim = query.shape
    # The queries of the heads that share a key head are concatenated.
    products = multiply_queries_and_keys(module, query.reshape(key.shape[1], -1, head_dim), key[0])
    scaling = options.get("scaling") or head_dim**-0.5
    scores = mask.add(products.view(head_count, query_count, -1), alpha=scaling)
    if options.get("is_probe") and scores.amax(-1).abs().mean(-1).max() > LARGE_SCORE:
        module.has_large_scores = True
    output = scores.softmax(-1).view_as(products) @ value[0]
    return output.view(1, head_count, query_count, -1).transpose(1, 2)


def multiply_queries_and_keys(module: Any, query: Tensor, key: Tensor) -> Tensor:
    """[..., Q, D], [..., S, D] -> [..., Q, S], in float32 if `module` has large scores."""
    if getattr(module, "has_large_scores", False):
        with torch.autocast(query.device.type, enabled=False):
            return query.float() @ key.float().mT
    return query @ key.mT
