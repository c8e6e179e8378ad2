"""Attention of one decoding step over shared prompts and each row's own response.

Shapes: G prompts, B rows, P tokens in the longest prompt, N new tokens, K key-value heads, Q query
heads per key-value head, D features per head. A step maps queries [B, K, Q, D] to the same shape.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlhf.lm.packing import flash_attention
from rlhf.lm.packing.attention import multiply_queries_and_keys
from rlhf.lm.packing.layout import Indices, copy_to_device


@dataclass
class LayerCache:
    """Each list holds the keys and the values. With `uses_flash`, K follows P and N in memory."""

    prompts: list[Tensor]  # [G, K, P, D]
    responses: list[Tensor]  # [B, K, N, D]
    uses_flash: bool


class RowTable:
    """The prompt of each row, from `prompt_lengths` [G] and non-decreasing `prompt_indices` [B]."""

    def __init__(
        self, prompt_lengths: Indices, prompt_indices: Indices, device: torch.device
    ) -> None:
        self.prompt_lengths, self.prompt_indices = prompt_lengths, prompt_indices
        row_counts = np.bincount(prompt_indices)
        row_offsets = np.cumsum([0, *row_counts])
        self.max_row_count = int(row_counts.max())
        self.row_offsets = copy_to_device(row_offsets, device)
        self.device_prompt_lengths = copy_to_device(prompt_lengths, device)
        self.row_prompt_lengths = copy_to_device(prompt_lengths[prompt_indices], device)
        ranks = np.arange(len(prompt_indices)) - row_offsets[prompt_indices]
        self._slots = copy_to_device(prompt_indices * self.max_row_count + ranks, device)

    def group_by_prompt(self, rows: Tensor) -> Tensor:
        """[B, K, Q, X] -> [G, K, max_row_count * Q, X], with zeros for missing rows."""
        slot_count = len(self.prompt_lengths) * self.max_row_count
        if slot_count > len(rows):
            rows = rows.new_zeros(slot_count, *rows.shape[1:]).index_copy_(0, self._slots, rows)
        return rows.unflatten(0, (-1, self.max_row_count)).transpose(1, 2).flatten(2, 3)

    def ungroup_rows(self, grouped: Tensor) -> Tensor:
        """The inverse of `group_by_prompt`."""
        rows = grouped.unflatten(2, (self.max_row_count, -1)).transpose(1, 2).flatten(0, 1)
        return rows[self._slots] if len(rows) > len(self._slots) else rows


class PlainStep:
    """Matrix products, for the step that stores response token number `index`."""

    def __init__(self, rows: RowTable, layer: LayerCache, index: int, window: int | None) -> None:
        self._rows = rows
        self._visible_responses = slice(max(0, index + 1 - window) if window else 0, index + 1)
        positions = torch.arange(layer.prompts[0].shape[2], device=layer.prompts[0].device)
        distances = rows.row_prompt_lengths[:, None, None, None] + index - positions
        self._is_masked = (distances <= index) | (distances >= (window or torch.inf))

    def compute_attention(
        self, module: Any, layer: LayerCache, query: Tensor, scaling: float
    ) -> Tensor:
        rows, (prompt_keys, prompt_values) = self._rows, layer.prompts
        keys, values = (buffer[:, :, self._visible_responses] for buffer in layer.responses)
        prompt_scores = multiply_queries_and_keys(module, rows.group_by_prompt(query), prompt_keys)
        prompt_scores = rows.ungroup_rows(prompt_scores).masked_fill_(self._is_masked, -torch.inf)
        scores = torch.cat([prompt_scores, multiply_queries_and_keys(module, query, keys)], dim=-1)
        weights = scores.mul_(scaling).softmax(-1).to(values.dtype)
        prompt_weights, weights = weights.tensor_split([prompt_keys.shape[2]], dim=-1)
        prompt_output = rows.ungroup_rows(rows.group_by_prompt(prompt_weights) @ prompt_values)
        return prompt_output + weights @ values


class FlashStep:
    """One FlashAttention call for prompts and one for responses, weighted by their denominators.

    `index` [1] is on the device, so that a CUDA graph of the step is valid for any index.
    """

    def __init__(
        self, rows: RowTable, layer: LayerCache, index: Tensor, window: int | None, head_count: int
    ) -> None:
        def select_keys(
            buffer: Tensor, lengths: Tensor, limit: Any, row_offsets: Tensor, max_row_count: int
        ) -> flash_attention.FlashSequences:
            """Select the last `limit` of the `lengths` keys of each entry of `buffer`."""
            counts = lengths if limit is None else lengths.clamp(max=limit).clamp(min=0)
            key_offsets = torch.arange(len(buffer) + 1, device=index.device) * buffer.shape[2]
            key_offsets[:-1] += lengths - counts
            return flash_attention.FlashSequences(
                query_offsets=(row_offsets * head_count).int(),
                key_offsets=key_offsets.int(),
                max_query_count=max_row_count * head_count,
                max_key_count=buffer.shape[2],
                key_counts=counts.int().contiguous(),
            )

        prompts, responses, length = layer.prompts[0], layer.responses[0], index + 1
        prompt_limit = None if window is None else window - length
        self._sees_prompt = None if prompt_limit is None else prompt_limit > 0
        self._prompt_sequences = select_keys(
            prompts, rows.device_prompt_lengths, prompt_limit, rows.row_offsets, rows.max_row_count
        )
        row_offsets = torch.arange(len(responses) + 1, device=index.device)
        self._response_sequences = select_keys(
            responses, length.expand(len(responses)), window, row_offsets, 1
        )

    def compute_attention(
        self, module: Any, layer: LayerCache, query: Tensor, scaling: float
    ) -> Tensor:
        flat_query = query.transpose(1, 2).flatten(0, 1)

        def attend_buffers(buffers: list[Tensor], sequences: Any) -> tuple[Tensor, Tensor]:
            key, value = (buffer.transpose(1, 2).flatten(0, 1) for buffer in buffers)
            return flash_attention.call_flash_kernel(flat_query, key, value, sequences, scaling)

        prompt_output, prompt_log_sum = attend_buffers(layer.prompts, self._prompt_sequences)
        output, log_sum = attend_buffers(layer.responses, self._response_sequences)
        prompt_weight = (prompt_log_sum - log_sum).sigmoid_()
        if self._sees_prompt is not None:  # The kernel's log-sum-exp of no keys is +inf.
            prompt_weight *= self._sees_prompt
        output = output.lerp_(prompt_output, prompt_weight.T[..., None].to(output.dtype))
        return output.unflatten(0, (len(query), -1)).transpose(1, 2)
