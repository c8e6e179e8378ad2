"""A causal language model as a policy: the probabilities that it assigns to responses.

Shapes: T target tokens of all responses in order, R responses, V vocabulary entries, D features.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.data.prompt_tokenizer import PromptTokenizer
from rlhf.lm.modeling import loading
from rlhf.lm.modeling.export import export_model
from rlhf.lm.modeling.lora import add_adapters
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.precision import freeze_model, mixed_precision
from rlhf.lm.packing import kernels
from rlhf.lm.packing.batches import create_batch_runner
from rlhf.lm.packing.layout import copy_to_device
from rlhf.lm.packing.logits import LogitChunker, forward_causal_lm
from rlhf.lm.packing.microbatches import register_trainable_model


@dataclass(frozen=True)
class TokenStatistics:
    log_probs: Tensor  # [T]
    entropy: Tensor | None
    """[T], in nats and detached. None unless it was requested."""
    hidden_states: Tensor
    """[T, D], in float32: the input of the output layer at the position before each token."""


class CausalLMPolicy:
    """A causal language model with its tokenizer.

    Args:
        name: A model directory or hub id.
        options: How prompts are rendered.
        frozen: Whether to load the model for inference only, in the device's compute dtype.
        lora: What `prepare_for_training` will receive. It lowers the device's peak memory.
    """

    def __init__(
        self,
        name: str,
        options: RenderOptions | None = None,
        frozen: bool = False,
        lora: LoraOptions | None = None,
    ) -> None:
        self.prompt_tokenizer = PromptTokenizer.load(name, options)
        self.model = loading.load_model(AutoModelForCausalLM, name, frozen, lora=lora)
        self.runner = create_batch_runner(self.model)
        self._chunker = LogitChunker.from_model(self.model)
        self.adapters: Any = None
        self.stop_ids = self.prompt_tokenizer.stop_token_ids

    def prepare_for_training(self, lora: LoraOptions | None, keep_reference: bool = True) -> None:
        """Make the model trainable. Its current weights become the reference.

        Args:
            lora: The adapters to train, or None to train all weights.
            keep_reference: Whether `reference` will be called. Without `lora`, it needs a copy.
        """
        if lora:
            self.adapters = add_adapters(self.model, lora)
        else:
            if keep_reference:
                self._reference = copy.copy(self)
                self._reference.model = copy.deepcopy(self.model)
                self._reference.runner = replace(self.runner, model=self._reference.model)
                freeze_model(self._reference.model, self.model.device)
            loading.prepare_all_weights(self.model, self.runner.packed)
        register_trainable_model(self.model)

    @contextmanager
    def reference(self) -> Iterator[CausalLMPolicy]:
        """Yield the reference policy, with gradients disabled."""
        with torch.no_grad(), self.adapters.disable_adapter() if self.adapters else nullcontext():
            yield self if self.adapters else self._reference

    def forward(self, inputs: dict[str, Any], indices: Tensor) -> tuple[Tensor, Tensor]:
        """A `ForwardFunction`: the logits and last hidden states at `indices` of one row."""
        return forward_causal_lm(self.model, inputs, indices)

    def compute_logits(self, groups: Sequence[TokenizedGroup]) -> tuple[Tensor, Tensor]:
        """Return logits [T, V] and hidden states [T, D]. The memory grows with T * V."""
        with mixed_precision(self.model):
            logits, states = self.runner.compute_outputs(
                self.forward, groups, select_prediction_positions
            )
        return logits, states

    def compute_token_statistics(
        self, groups: Sequence[TokenizedGroup], temperature: float = 1.0, with_entropy: bool = False
    ) -> TokenStatistics:
        """Return statistics of each target token, with a bounded number of logits in memory.

        Args:
            groups: One microbatch.
            temperature: Divides the logits.
            with_entropy: Whether to compute the entropy of each token's distribution.
        """

        def reduce_logits(logits: Tensor, token_ids: Tensor) -> list[Tensor]:
            entropy = [kernels.compute_entropy(logits, temperature)] if with_entropy else []
            return [kernels.select_log_probs(logits, token_ids, temperature), *entropy]

        token_ids = copy_to_device(_get_target_ids(groups), self.model.device)
        if not self._chunker.needs_chunks(len(token_ids)):
            logits, states = self.compute_logits(groups)
            log_probs, *entropy = reduce_logits(logits, token_ids)
        else:
            with mixed_precision(self.model):
                states, project = self._compute_states(groups), self._chunker.bind_head(self.model)
                chunks = [
                    checkpoint(
                        lambda x, ids: reduce_logits(project(x), ids),
                        states[rows],
                        token_ids[rows],
                        use_reentrant=False,
                    )
                    for rows in self._chunker.get_slices(len(token_ids))
                ]
            log_probs, *entropy = map(torch.cat, zip(*chunks, strict=True))
        return TokenStatistics(log_probs, entropy[0] if entropy else None, states)

    def compute_log_probs(
        self, groups: Sequence[TokenizedGroup], temperature: float = 1.0
    ) -> Tensor:
        """Return the log-probability of each target token at `temperature`: [T]."""
        return self.compute_token_statistics(groups, temperature).log_probs

    def compute_sequence_log_probs(self, groups: Sequence[TokenizedGroup]) -> Tensor:
        """Return the summed log-probability of each response's target tokens: [R]."""
        log_probs = self.compute_log_probs(groups).split(get_response_lengths(groups))
        return torch.stack([response_log_probs.sum() for response_log_probs in log_probs])

    @torch.no_grad()
    def compute_token_kls(
        self,
        groups: Sequence[TokenizedGroup],
        temperature: float = 1.0,
        reference: CausalLMPolicy | None = None,
    ) -> Tensor:
        """Return the exact KL(policy || reference) at each target token, in bounded memory: [T].

        Args:
            groups: One microbatch.
            temperature: Divides the logits of both models.
            reference: A policy with the same vocabulary. None selects `self.reference()`.
        """

        def enter_reference() -> AbstractContextManager[CausalLMPolicy]:
            return nullcontext(reference) if reference else self.reference()

        get_logits = self._defer_logits(groups)
        with enter_reference() as other:
            get_reference_logits = other._defer_logits(groups)
        kls = []
        for rows in self._chunker.get_slices(sum(get_response_lengths(groups))):
            with enter_reference():
                reference_logits = get_reference_logits(rows)
            kls.append(compute_token_kls(get_logits(rows), reference_logits, temperature))
        return torch.cat(kls)

    def save(self, output_directory: Path) -> None:
        """Save for plain transformers, and any adapter for peft. See `export_model`."""
        export_model(self.model, self.adapters, self.prompt_tokenizer, output_directory)

    def _defer_logits(self, groups: Sequence[TokenizedGroup]) -> Callable[[slice], Tensor]:
        """Run the model, and return a function that gives the logits of a slice of the targets."""
        if not self._chunker.needs_chunks(sum(get_response_lengths(groups))):
            return self.compute_logits(groups)[0].__getitem__
        with mixed_precision(self.model):
            states, project = self._compute_states(groups), self._chunker.bind_head(self.model)
        return lambda rows: project(states[rows])

    def _compute_states(self, groups: Sequence[TokenizedGroup]) -> Tensor:
        forward = partial(forward_causal_lm, self.model, skip_head=True)
        return self.runner.compute_outputs(forward, groups, select_prediction_positions)[1]


def select_prediction_positions(group: TokenizedGroup, response: list[int]) -> Sequence[int]:
    """A `PositionSelector`: the position before each target token of `response`."""
    return [len(group.prompt) - 1 + offset for offset in group.get_target_offsets(response)]


def get_response_lengths(groups: Sequence[TokenizedGroup]) -> list[int]:
    """Return the number of target tokens in each response."""
    return [len(group.get_target_offsets(x)) for group in groups for x in group.responses]


def _get_target_ids(groups: Sequence[TokenizedGroup]) -> list[int]:
    return [
        response[offset]
        for group in groups
        for response in group.responses
        for offset in group.get_target_offsets(response)
    ]


def compute_token_kls(logits: Tensor, reference_logits: Tensor, temperature: float) -> Tensor:
    """Return KL(policy || reference) over the whole vocabulary: [T, V], [T, V] -> [T]."""
    kls = logits.new_empty(len(logits), dtype=torch.float32)
    for rows in kernels.get_row_slices(logits):
        log_probs, reference_log_probs = (
            kernels.apply_temperature(x[rows], temperature).log_softmax(-1)
            for x in (logits, reference_logits)
        )
        kls[rows] = (log_probs.exp() * (log_probs - reference_log_probs)).sum(-1)
    return kls
