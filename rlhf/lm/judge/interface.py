"""A text judge that is defined by Python functions."""

from collections.abc import Callable, Sequence

from rlhf.judging.interface import (
    DEFAULT_PAIRS_PER_BATCH,
    JudgeFailure,
    JudgeLogits,
    JudgePrompt,
    estimate_token_count,
)
from rlhf_data import InputError


class FunctionJudge:
    """A judge defined by functions of the prompt's text.

    Args:
        logits: Returns the logits of "1" and "2", or of "Yes" and "No" in pointwise mode.
        rationale: Returns a rationale. Only chain of thought needs it.
        name: Recorded as the labeller, after "ai:".
        max_length: The token limit of a prompt, estimated from its size in bytes.
    """

    pairs_per_batch = DEFAULT_PAIRS_PER_BATCH

    def __init__(
        self,
        logits: Callable[[str], Sequence[float]],
        rationale: Callable[[str], str] | None = None,
        name: str = "function",
        max_length: int = 2**20,
    ) -> None:
        self.logits, self.rationale = logits, rationale
        self.name, self.max_length = name, max_length

    def score_labels(self, prompts: Sequence[JudgePrompt]) -> list[JudgeLogits | JudgeFailure]:
        def score_text(text: str) -> JudgeLogits:
            first, second = map(float, self.logits(text))
            return JudgeLogits((first, second))

        return [_call_user_function(score_text, prompt) for prompt in prompts]

    def generate_rationales(
        self, prompts: Sequence[JudgePrompt], max_new_tokens: int
    ) -> list[str | JudgeFailure]:
        if self.rationale is None:
            raise InputError("chain of thought needs a FunctionJudge with a `rationale` function")
        return [_call_user_function(self.rationale, prompt) for prompt in prompts]

    def count_remaining_tokens(self, prompt: JudgePrompt) -> int:
        return self.max_length - estimate_token_count(prompt)


def _call_user_function[T](function: Callable[[str], T], prompt: JudgePrompt) -> T | JudgeFailure:
    try:
        return function(prompt.text)
    except Exception as error:  # User code may raise any exception; the skip reason names it.
        return JudgeFailure(f"the judge raised {error!r:.200}")
