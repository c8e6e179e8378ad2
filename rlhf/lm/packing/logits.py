"""Computing a causal model's logits for a few positions at a time, to bound their memory.

Shapes: N positions, V vocabulary entries, D features.
"""

import itertools
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.packing import patches
from rlhf.lm.packing.memory import release_free_heap
from rlhf.runtime.devices import autocast

MAX_CPU_LOGITS, MAX_GPU_LOGITS = 2**26, 2**28
"""Elements in one chunk of logits."""
CHUNKS_PER_HEAP_RELEASE = 4
"""Small allocations split the block that a chunk frees, so glibc's heap would grow by a chunk at
every step. A release causes page faults, so rows with few chunks have none."""


def forward_causal_lm(
    model: Any, inputs: dict[str, Any], indices: Tensor, skip_head: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the logits [N, V] and the float32 inputs of the output layer [N, D].

    Args:
        model: A causal language model.
        inputs: Its inputs for one row.
        indices: The N positions to read.
        skip_head: Whether to skip the output layer. The logits are then placeholders [N, 1].
    """
    head, head_inputs = model.get_output_embeddings(), []
    with (
        head.register_forward_pre_hook(lambda _, args: head_inputs.extend(args)),
        patches.patch_head_output(model, lambda x: x[..., :1]) if skip_head else nullcontext(),
    ):
        logits = model(**inputs, logits_to_keep=indices).logits.squeeze(0)
    states = head_inputs[0].squeeze(0).float()
    # Some architectures ignore `logits_to_keep`, and return every position.
    return (logits, states) if len(logits) == len(indices) else (logits[indices], states[indices])


@dataclass(frozen=True)
class LogitChunker:
    """Computes `softcap * tanh(scale * head(states) / softcap)` outside the model's forward."""

    chunk_rows: int | None
    """None if the model transforms its logits in another way, so that they cannot be chunked."""
    scale: float = 1.0
    softcap: float | None = None

    @classmethod
    @torch.no_grad()
    def from_model(cls, model: Any) -> LogitChunker:
        """Measure how `model` transforms the output of its head, by substituting known values."""
        if not patches.are_patches_enabled():
            return cls(chunk_rows=None)
        vocabulary_size = model.get_output_embeddings().weight.shape[0]
        ramp = torch.linspace(1e-3, 20, vocabulary_size, device=model.device)
        input_ids = torch.ones(1, 1, dtype=torch.long, device=model.device)
        with (
            autocast(model.device),
            patches.patch_head_output(model, lambda _: ramp[None, None] + 0),
        ):
            logits = model(input_ids=input_ids, use_cache=False).logits.flatten().float()
        softcap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
        max_logits = MAX_CPU_LOGITS if model.device.type == "cpu" else MAX_GPU_LOGITS
        chunker = cls(max_logits // vocabulary_size, round(float(logits[0] / ramp[0]), 6), softcap)
        is_reproduced = logits.shape == ramp.shape and torch.allclose(
            chunker._transform_logits(ramp), logits, rtol=1e-4
        )
        return chunker if is_reproduced else cls(chunk_rows=None)

    def needs_chunks(self, row_count: int) -> bool:
        return self.chunk_rows is not None and row_count > self.chunk_rows

    def get_slices(self, row_count: int) -> list[slice]:
        """Return slices of similar size, none above `chunk_rows`, that cover `row_count` rows."""
        count = max(1, math.ceil(row_count / (self.chunk_rows or math.inf)))
        return [slice(row_count * i // count, row_count * (i + 1) // count) for i in range(count)]

    def bind_head(self, model: Any) -> Callable[[Tensor], Tensor]:
        """Return the map from states [N, D] to logits [N, V], with the head's current patches."""
        head_forward, call_counter = model.get_output_embeddings().forward, itertools.count(1)

        def compute_logits(states: Tensor) -> Tensor:
            if states.is_cpu and next(call_counter) % CHUNKS_PER_HEAP_RELEASE == 0:
                release_free_heap()
            with autocast(states.device):
                return self._transform_logits(head_forward(states))

        return compute_logits

    def _transform_logits(self, logits: Tensor) -> Tensor:
        logits = logits if self.scale == 1 else logits * self.scale
        return (logits / self.softcap).tanh() * self.softcap if self.softcap else logits
