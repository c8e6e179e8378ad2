"""The `GenerationEngine` protocol, and the engine that samples in the training process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import torch

from rlhf.lm.generation.sampling import generate_tokens
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.runtime import distributed

type FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Completion:
    token_ids: list[int]
    """The sampled tokens, with the stop token if there was one."""
    finish_reason: FinishReason
    log_probs: list[float] | None = None
    """The sampler's log-probability of each token, NaN where it is unknown. None if the sampler
    is the policy itself, which needs no correction."""


class GenerationEngine(Protocol):
    """Samples from a policy's whole distribution. Every process calls each method."""

    def generate_completions(
        self,
        prompt_ids: Sequence[list[int]],
        count: int,
        max_new_tokens: int,
        temperature: float,
        generator: torch.Generator,
    ) -> list[list[Completion]]:
        """Return `count` completions of each prompt, the same on every process.

        Args:
            prompt_ids: Token ids of prompts that leave room for `max_new_tokens`.
            count: Completions of each prompt.
            max_new_tokens: The longest completion.
            temperature: The softmax temperature.
            generator: A seeded CPU generator, the only source of randomness.
        """

    def sync_weights(self) -> None:
        """Sample from the policy's current weights from now on."""


@dataclass(frozen=True)
class InProcessEngine:
    """Divides the prompts among the processes. The result does not depend on their number.

    A sharded `policy` must be unsharded while it generates.
    """

    policy: CausalLMPolicy

    def generate_completions(
        self,
        prompt_ids: Sequence[list[int]],
        count: int,
        max_new_tokens: int,
        temperature: float,
        generator: torch.Generator,
    ) -> list[list[Completion]]:
        uniform_samples = torch.rand(len(prompt_ids), count, max_new_tokens, generator=generator)
        distributed.broadcast_tensors([uniform_samples])

        def generate_for_indices(indices: Sequence[int]) -> list[list[list[int]]]:
            prompts = [prompt_ids[index] for index in indices]
            samples = uniform_samples[list(indices)]
            return generate_tokens(self.policy, prompts, samples, temperature)

        groups = distributed.distributed_map(generate_for_indices, range(len(prompt_ids)))
        return [
            [Completion(ids, get_finish_reason(ids, self.policy.stop_ids)) for ids in group]
            for group in groups
        ]

    def sync_weights(self) -> None:
        """This engine reads the policy's own weights, so there is nothing to copy."""


def get_finish_reason(token_ids: list[int], stop_ids: set[int]) -> FinishReason:
    """Return "stop" if `token_ids` ends with one of `stop_ids`, and otherwise "length"."""
    return "stop" if token_ids[-1] in stop_ids else "length"
