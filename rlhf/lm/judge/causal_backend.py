"""Running a causal language model as a judge, with shared prefixes computed once."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rlhf.judging.interface import JudgePrompt
from rlhf.lm.data.groups import TokenizedGroup, get_common_prefix_length
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.generation.sampling import generate_tokens
from rlhf.lm.judge.backend import (
    EncodedAnswer,
    NextTokenOutputs,
    select_hidden_states,
    use_inference_precision,
)
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing.microbatches import INFERENCE_TOKEN_BUDGET, split_by_token_budget

MIN_SAVED_TOKENS = 8
"""A sequence joins a group only if that saves at least this many tokens."""


class CausalLMBackend:
    """Renders a prompt's body as a user message, and its ending as the prefix of the reply."""

    def __init__(self, name: str, options: RenderOptions, exact: bool) -> None:
        """Load the model `name`, to render with `options` and to run in float32 if `exact`."""
        self.policy, self.exact = CausalLMPolicy(name, options, frozen=not exact), exact
        self.tokenizer = self.policy.prompt_tokenizer.tokenizer
        self.max_length = self.policy.prompt_tokenizer.max_length
        self.layer_count: int = self.policy.model.config.get_text_config().num_hidden_layers

    def encode_answers(self, prompt: JudgePrompt, answers: Sequence[str]) -> list[EncodedAnswer]:
        """Tokenize each answer in context, which gives the tokens that the model would generate."""
        message = {"role": "user", "content": prompt.body}
        prefix = self.policy.prompt_tokenizer.render_reply_prefix([message])
        # A reply follows whitespace or a special token directly, and "Assistant:" after a space.
        separator = "" if prefix[-1:].isspace() or prefix.endswith(">") else " "
        prefix += separator + prompt.ending
        texts = [f"{prefix} {answer}" if answer else prefix for answer in answers]
        sequences = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        prefix_length = get_common_prefix_length(sequences)
        return [EncodedAnswer(ids[:prefix_length], ids[prefix_length:]) for ids in sequences]

    def iter_outputs(
        self, sequences: Sequence[EncodedAnswer], layers: Sequence[int]
    ) -> Iterator[NextTokenOutputs]:
        token_ids = [prompt_ids + answer_ids for prompt_ids, answer_ids in sequences]
        order = sorted(range(len(sequences)), key=token_ids.__getitem__)
        groups, indices = group_by_prefix([token_ids[index] for index in order]), iter(order)
        forward = partial(self._compute_outputs, layers)
        for batch in split_by_token_budget(groups):
            with use_inference_precision(self.policy.model, self.exact):
                logits, states = self.policy.runner.compute_outputs(
                    forward, groups[batch], _select_last
                )
            yield NextTokenOutputs([next(indices) for _ in logits], logits, states)

    def generate_greedily(
        self, prompt_ids: Sequence[list[int]], max_new_tokens: int
    ) -> list[list[int]]:
        unused_samples = torch.zeros(len(prompt_ids), 1, max_new_tokens)
        outputs = generate_tokens(self.policy, prompt_ids, unused_samples, temperature=0)
        return [response_ids for (response_ids,) in outputs]

    def _compute_outputs(
        self, layers: Sequence[int], inputs: dict[str, Any], positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logits [B, V] and the hidden states [B, len(layers), D] at `positions`."""
        states: list[Tensor] = []
        with self.policy.model.register_forward_hook(
            lambda _module, _inputs, output: states.append(
                select_hidden_states(output.get("hidden_states"), layers, 0, positions)
            )
        ):
            logits, _ = self.policy.forward(
                inputs | {"output_hidden_states": bool(layers)}, positions
            )
        return logits, states[0]


def _select_last(group: TokenizedGroup, response_ids: list[int]) -> list[int]:
    return [len(group.prompt) + len(response_ids) - 1]


def group_by_prefix(sequences: Sequence[list[int]]) -> list[TokenizedGroup]:
    """Merge lexicographically sorted `sequences` into groups that share a prefix, in order."""
    global_prefix_length = get_common_prefix_length(sequences) if sequences else 0
    groups: list[TokenizedGroup] = []
    for sequence in sequences:
        singleton = TokenizedGroup(sequence[:-1], [sequence[-1:]])
        if groups:
            previous = groups[-1]
            prefix_length = get_common_prefix_length([previous.prompt, singleton.prompt])
            suffixes = [previous.prompt[prefix_length:] + ids for ids in previous.responses]
            merged = TokenizedGroup(sequence[:prefix_length], [*suffixes, sequence[prefix_length:]])
            # Packing computes the global prefix once even for separate groups.
            separate_length = len(previous) + len(singleton) - global_prefix_length
            max_length = prefix_length + INFERENCE_TOKEN_BUDGET // 2
            if len(merged) <= min(separate_length - MIN_SAVED_TOKENS, max_length):
                groups[-1] = merged
                continue
        groups.append(singleton)
    return groups
