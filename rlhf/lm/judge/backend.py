"""The interface between `LocalJudge` and a model architecture."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rlhf.judging.interface import JudgePrompt
from rlhf.lm.packing.patches import patch_float32_head
from rlhf.runtime.devices import autocast


class EncodedAnswer(NamedTuple):
    """The tokens of a prompt, and of an answer or a prefix of one."""

    prompt_ids: list[int]
    answer_ids: list[int]


class NextTokenOutputs(NamedTuple):
    """The outputs at the last token of B sequences."""

    indices: list[int]
    """The index of each sequence in the caller's list."""
    logits: Tensor  # [B, vocabulary size]
    hidden_states: Tensor  # [B, requested layers, hidden size]


class Backend(Protocol):
    tokenizer: Any
    max_length: int
    layer_count: int

    def encode_answers(self, prompt: JudgePrompt, answers: Sequence[str]) -> list[EncodedAnswer]:
        """Tokenize `prompt` with each of `answers` as its continuation."""

    def iter_outputs(
        self, sequences: Sequence[EncodedAnswer], layers: Sequence[int]
    ) -> Iterator[NextTokenOutputs]:
        """Run `sequences` in batches. Layer n of `layers` is the output of the n-th block."""

    def generate_greedily(
        self, prompt_ids: Sequence[list[int]], max_new_tokens: int
    ) -> list[list[int]]:
        """Return the greedy continuation of each of `prompt_ids`, up to `max_new_tokens` long."""


@contextmanager
def use_inference_precision(model: Any, exact: bool) -> Iterator[None]:
    """Disable gradients, and autocast `model` unless `exact`, but keep its output layer in float32.

    A small judge's logits for the two orders can differ by less than bfloat16's resolution.
    """
    with (
        torch.no_grad(),
        patch_float32_head(model),
        nullcontext() if exact else autocast(model.device),
    ):
        yield


def select_hidden_states(
    hidden_states: Sequence[Tensor] | None, layers: Sequence[int], rows: Any, positions: Any
) -> Tensor:
    """Return the hidden states of B tokens: [B, len(layers), D], or [B, 0, 0] if there are none.

    Args:
        hidden_states: A model's output, with [batch, length, D] for each layer.
        layers: Indices into `hidden_states`.
        rows: The batch index of each token [B], or one index for all.
        positions: The sequence position of each token: [B].
    """
    if not layers or hidden_states is None:
        return torch.empty(len(positions), 0, 0)
    return torch.stack([hidden_states[layer][rows, positions].float() for layer in layers], dim=1)
