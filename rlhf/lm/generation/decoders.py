"""Decoders: the next-token logits of a batch of rows, one step at a time.

Shapes: B rows (one for each response), V vocabulary entries.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.generation.cuda_graph import run_and_capture
from rlhf.lm.generation.kv_cache import SharedPromptCache
from rlhf.lm.packing.batches import BatchRunner, create_model_inputs
from rlhf.lm.packing.layout import Indices, copy_to_device
from rlhf.lm.packing.logits import forward_causal_lm
from rlhf.lm.packing.microbatches import split_by_token_budget

MIN_GRAPH_STEPS = 4
"""Capturing a CUDA graph costs about as much as this many steps without one."""


class Decoder(Protocol):
    def prefill_prompts(self) -> Tensor:
        """Read each prompt once, and return the logits of each row's first token: [B, V]."""

    def step(self, token_ids: Tensor) -> Tensor:
        """Append `token_ids` [B], and return the next logits [B, V], valid until the next step."""

    def select_rows(self, rows: Indices) -> None:
        """Keep only `rows`, which are in increasing order."""

    def close(self) -> None:
        """Release the cache."""


class SharedPromptDecoder:
    """For models with packed attention: no padding in the prefill, and a `SharedPromptCache`.

    Args:
        runner: The model's runner.
        prompts: Token ids of each prompt.
        prompt_indices: [B], non-decreasing: the prompt of each row.
        max_new_tokens: The most tokens in a response.
    """

    def __init__(
        self,
        runner: BatchRunner,
        prompts: Sequence[list[int]],
        prompt_indices: Indices,
        max_new_tokens: int,
    ) -> None:
        self._runner, self._model, self._max_new_tokens = runner, runner.model, max_new_tokens
        self._prompts, self._prompt_indices = prompts, prompt_indices
        lengths = np.array([len(prompt) for prompt in prompts])
        self._cache = SharedPromptCache(
            lengths, prompt_indices, max_new_tokens, runner.model.device
        )
        self._replay: Callable[[], Tensor] | None = None

    def prefill_prompts(self) -> Tensor:
        def forward(inputs: dict[str, Any], indices: Tensor) -> Sequence[Tensor]:
            return forward_causal_lm(self._model, inputs | {"kv_cache": self._cache}, indices)

        groups, logits = [TokenizedGroup(prompt, [[]]) for prompt in self._prompts], []
        for microbatch in split_by_token_budget(groups):
            self._cache.begin_pass(first_prompt=microbatch.start)
            logits.append(
                self._runner.compute_outputs(forward, groups[microbatch], _select_prompt_end)[0]
            )
        return torch.cat(logits)[copy_to_device(self._prompt_indices, self._model.device)]

    def step(self, token_ids: Tensor) -> Tensor:
        if self._replay:
            self._token_ids.copy_(token_ids)
            logits = self._replay()
        else:
            self._token_ids: Tensor = token_ids.clone()
            remaining_steps = self._max_new_tokens - 1 - self._cache.length
            if self._cache.uses_flash and remaining_steps > MIN_GRAPH_STEPS:
                logits, self._replay = run_and_capture(self._compute_logits, self._model.device)
            else:
                logits = self._compute_logits()
        self._cache.advance_length()
        return logits

    def select_rows(self, rows: Indices) -> None:
        self._cache.select_rows(rows)
        self._replay = None

    def close(self) -> None:
        """`_replay` may refer back to this decoder, which would keep the cache alive."""
        self._replay = None

    def _compute_logits(self) -> Tensor:
        self._cache.begin_pass()
        positions = self._cache.rows.row_prompt_lengths + self._cache.device_length
        inputs = create_model_inputs(self._token_ids[:, None], positions[:, None])
        return self._model(**inputs, kv_cache=self._cache).logits[:, -1]


def _select_prompt_end(group: TokenizedGroup, response: list[int]) -> list[int]:
    return [len(group.prompt) - 1]


class PaddedDecoder:
    """For any model: prompts padded on the left, and the model's own cache.

    Args:
        model: A causal language model.
        prompts: Token ids of each prompt.
        prompt_indices: [B]: the prompt of each row.
    """

    def __init__(self, model: Any, prompts: Sequence[list[int]], prompt_indices: Indices) -> None:
        width = max(map(len, prompts))
        padded = copy_to_device([[-1] * (width - len(x)) + x for x in prompts], model.device)
        self._model, self._prompt_indices = model, prompt_indices
        self._token_ids, self._mask = padded.clamp(min=0), (padded >= 0).long()
        self._cache: Any = None

    def prefill_prompts(self) -> Tensor:
        logits = self._compute_logits()
        self.select_rows(self._prompt_indices)
        return logits[copy_to_device(self._prompt_indices, logits.device)]

    def step(self, token_ids: Tensor) -> Tensor:
        self._token_ids = torch.cat([self._token_ids, token_ids[:, None]], dim=1)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return self._compute_logits()

    def select_rows(self, rows: Indices) -> None:
        indices = copy_to_device(rows, self._model.device)
        self._token_ids, self._mask = self._token_ids[indices], self._mask[indices]
        if self._cache is not None:
            self._cache.reorder_cache(indices)

    def close(self) -> None:
        self._cache = None

    def _compute_logits(self) -> Tensor:
        """A model that returns no cache reads the whole sequence at every step."""
        inputs = self._model.prepare_inputs_for_generation(
            self._token_ids,
            next_sequence_length=None if self._cache is None else 1,
            is_first_iteration=self._cache is None,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        output = self._model(**inputs)
        self._cache = output.get("cache")
        return output.logits[:, -1]
