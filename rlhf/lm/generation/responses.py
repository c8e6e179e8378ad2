"""From prompts to sampled responses."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.generation.engine import GenerationEngine, InProcessEngine
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf_data import Response


@dataclass(frozen=True)
class GenerationOutput:
    groups: list[TokenizedGroup]
    """For each prompt, the sampled tokens, with the stop token where there was one."""
    responses: list[list[Response]]
    sampling_log_probs: Tensor | None = None
    """[tokens], from an engine that samples from its own copy of the policy."""

    @property
    def flat_responses(self) -> list[Response]:
        return [response for responses in self.responses for response in responses]

    @property
    def finished_fraction(self) -> float:
        return fmean(response.details.finished for response in self.flat_responses)


def generate_responses(
    policy: CausalLMPolicy,
    prompts: Sequence[TokenizedPrompt],
    max_new_tokens: int,
    count: int = 1,
    temperature: float = 1.0,
    engine: GenerationEngine | None = None,
) -> GenerationOutput:
    """Sample from torch's global generator. The result does not depend on the number of processes.

    Args:
        policy: The model to sample from.
        prompts: Prompts that leave room for `max_new_tokens`.
        max_new_tokens: The longest response.
        count: Responses to each prompt.
        temperature: The softmax temperature. 0 is greedy decoding.
        engine: What samples. By default `policy` itself, in this process.
    """
    prompt_ids = [prompt.token_ids for prompt in prompts]
    sampled = (engine or InProcessEngine(policy)).generate_completions(
        prompt_ids, count, max_new_tokens, temperature, torch.default_generator
    )
    groups = [
        TokenizedGroup(token_ids, [completion.token_ids for completion in completions])
        for token_ids, completions in zip(prompt_ids, sampled, strict=True)
    ]
    log_probs = [value for group in sampled for x in group for value in x.log_probs or ()]
    decode = policy.prompt_tokenizer.decode_response
    responses = [
        [decode(prompt.prompt, group.prompt, token_ids) for token_ids in group.responses]
        for prompt, group in zip(prompts, groups, strict=True)
    ]
    return GenerationOutput(groups, responses, torch.tensor(log_probs) if log_probs else None)
