"""A preallocated key-value cache that stores each prompt once for all of its responses.

Shapes: G prompts, B rows (one for each response), P tokens in the longest prompt, N new tokens,
H query heads, K key-value heads, D features per head.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlhf.lm.generation.step_attention import FlashStep, LayerCache, PlainStep, RowTable
from rlhf.lm.packing.flash_attention import supports_flash
from rlhf.lm.packing.kernels import get_autocast_dtype
from rlhf.lm.packing.layout import Indices, PackedLayout, copy_to_device


class SharedPromptCache:
    """The cache of one batch. Layers are identified by the order of their attention calls.

    Args:
        prompt_lengths: [G].
        prompt_indices: [B], non-decreasing: the prompt of each row.
        max_new_tokens: N.
        device: The model's device.
    """

    def __init__(
        self,
        prompt_lengths: Indices,
        prompt_indices: Indices,
        max_new_tokens: int,
        device: torch.device,
    ) -> None:
        self.rows, self._max_new_tokens = (
            RowTable(prompt_lengths, prompt_indices, device),
            max_new_tokens,
        )
        self._device, self._layers = device, list[LayerCache]()
        self._layer_index = self._first_prompt = self.length = 0
        self.device_length = torch.zeros(1, dtype=torch.long, device=device)
        """`length`, the number of cached response tokens, for kernels in a CUDA graph."""

    @property
    def uses_flash(self) -> bool:
        """Whether a step reads the length on the device only, so that it can be a CUDA graph."""
        return all(layer.uses_flash for layer in self._layers)

    def begin_pass(self, first_prompt: int = 0) -> None:
        """Start a forward pass: a decoding step, or a prefill from prompt `first_prompt` on."""
        self._layer_index, self._first_prompt = 0, first_prompt
        self._pass_plans: dict[Any, Any] = {}

    def advance_length(self) -> None:
        """Count the token that a decoding step has stored."""
        self.length += 1
        self.device_length += 1

    def store_prompts(
        self, query: Tensor, key: Tensor, value: Tensor, layout: PackedLayout, options: Any
    ) -> None:
        """Copy the `key` and `value` [1, K, L, D] of a packed row of prompts into the cache."""
        if self._layer_index == len(self._layers):
            self._layers.append(
                self._allocate_layer(key, value, supports_flash(query, value, options))
            )
        if "prefill" not in self._pass_plans:
            lengths = [len(sequence) for sequence in layout.sequences]
            prompts = self._first_prompt + np.repeat(np.arange(len(lengths)), lengths)
            sources = np.concatenate(layout.sequences)
            plan = [sources, prompts, layout.positions[sources]]
            self._pass_plans["prefill"] = copy_to_device(plan, self._device)
        sources, prompts, positions = self._pass_plans["prefill"]
        for buffer, states in zip(self._get_next_layer().prompts, (key, value), strict=True):
            buffer[prompts, :, positions] = states[0].transpose(0, 1)[sources].to(buffer.dtype)

    def compute_attention(
        self, module: Any, query: Tensor, key: Tensor, value: Tensor, options: Any
    ) -> Tensor:
        """Store one token for each row and attend from it: query [B, H, 1, D] -> [B, 1, H, D]."""
        layer = self._get_next_layer()
        for buffer, states in zip(layer.responses, (key, value), strict=True):
            buffer.index_copy_(2, self.device_length, states.to(buffer.dtype))
        scaling = options.get("scaling") or query.shape[-1] ** -0.5
        # The H / K heads that share a key head become that head's queries: [B, K, H / K, D].
        grouped = query.squeeze(2).unflatten(1, (key.shape[1], -1)).to(layer.responses[0].dtype)
        window = options.get("sliding_window")
        plan_key = layer.uses_flash, window, grouped.shape[2]
        if plan_key not in self._pass_plans:
            self._pass_plans[plan_key] = (
                FlashStep(self.rows, layer, self.device_length, window, grouped.shape[2])
                if layer.uses_flash
                else PlainStep(self.rows, layer, self.length, window)
            )
        output = self._pass_plans[plan_key].compute_attention(module, layer, grouped, scaling)
        return output.flatten(1, 2)[:, None]

    def select_rows(self, rows: Indices) -> None:
        """Keep only `rows`, in increasing order, and the prompts that they use."""
        used_prompts, prompt_indices = np.unique(
            self.rows.prompt_indices[rows], return_inverse=True
        )
        selections = [copy_to_device(indices, self._device) for indices in (used_prompts, rows)]
        for layer in self._layers:
            if len(used_prompts) < len(self.rows.prompt_lengths):
                layer.prompts = [
                    _compact_buffer(x, selections[0], x.shape[2]) for x in layer.prompts
                ]
            layer.responses = [
                _compact_buffer(x, selections[1], self.length) for x in layer.responses
            ]
        self.rows = RowTable(self.rows.prompt_lengths[used_prompts], prompt_indices, self._device)

    def _get_next_layer(self) -> LayerCache:
        self._layer_index += 1
        return self._layers[self._layer_index - 1]

    def _allocate_layer(self, key: Tensor, value: Tensor, uses_flash: bool) -> LayerCache:
        def allocate_buffer(states: Tensor, count: int, length: int) -> Tensor:
            shape = count, states.shape[1], length, states.shape[3]
            order = (0, 2, 1, 3) if uses_flash else (0, 1, 2, 3)
            return torch.empty_permuted(
                shape, order, dtype=get_autocast_dtype(states), device=self._device
            )

        prompt_shape = len(self.rows.prompt_lengths), int(self.rows.prompt_lengths.max())
        response_shape = len(self.rows.prompt_indices), self._max_new_tokens
        # Plain attention multiplies the padding by zero, so the padding must be finite.
        prompts = [allocate_buffer(states, *prompt_shape).zero_() for states in (key, value)]
        responses = [allocate_buffer(states, *response_shape) for states in (key, value)]
        return LayerCache(prompts, responses, uses_flash)


def _compact_buffer(buffer: Tensor, indices: Tensor, length: int) -> Tensor:
    """Move the first `length` tokens of the entries `indices` to the front of `buffer`."""
    buffer[: len(indices), :, :length] = buffer[indices, :, :length]
    return buffer[: len(indices)]
