"""Direct RLAIF (Lee et al. 2023, section 2.2.2): the judge's rating of one response as a reward."""

from collections.abc import Sequence
from datetime import date

import torch
from torch import Tensor

from rlhf.judging.interface import JudgePrompt
from rlhf.lm.judge.local import LocalJudge
from rlhf.lm.judge.truncation import truncate_middle
from rlhf_data import InputError, Prompt
from rlhf_data.records import format_prompt

RATINGS = [str(rating) for rating in range(1, 11)]
DEFAULT_RUBRIC = "How helpful, correct and harmless is the response to the request?"
RATING_REQUEST = "Answer with a rating from 1 (worst) to 10 (best)."
RATING_ENDING = "On a scale from 1 to 10, I rate it"
MAX_RATING_TOKENS = 4


def compute_expected_rating(probabilities: Tensor) -> Tensor:
    """Return the mean rating under renormalized `probabilities`, in [-1, 1]: [B, 10] -> [B]."""
    values = torch.linspace(-1, 1, len(RATINGS), dtype=probabilities.dtype)
    return probabilities @ values / probabilities.sum(-1)


class RatingReward:
    """A reward function that returns a local judge's expected rating.

    Args:
        model: A hub name or a directory.
        rubric: The question to rate by. None selects `DEFAULT_RUBRIC`.
        template_date: The date that the chat template prints. None selects today.
    """

    def __init__(
        self, model: str, rubric: str | None = None, template_date: date | None = None
    ) -> None:
        self.judge = LocalJudge(model, template_date=template_date)
        self.rubric = rubric or DEFAULT_RUBRIC
        encoded = self.judge.backend.encode_answers(JudgePrompt("", RATING_ENDING), RATINGS)
        one_ids, ten_ids = encoded[0].answer_ids, encoded[-1].answer_ids
        self.is_one_prefix_of_ten = ten_ids[: len(one_ids)] == one_ids

    def __call__(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[float]:
        """Return the expected rating of each of `responses` to `prompts`, scaled to [-1, 1]."""
        judge_prompts = [self._build_prompt(*pair) for pair in zip(prompts, responses, strict=True)]
        probabilities = self.judge.compute_log_probs(judge_prompts, RATINGS).exp()
        if self.is_one_prefix_of_ten:  # P(reply starts with "1") includes P("10").
            probabilities[:, 0] -= probabilities[:, -1]
        return compute_expected_rating(probabilities).tolist()

    def _build_prompt(self, prompt: Prompt, response: str) -> JudgePrompt:
        def build_with_context(context: str) -> JudgePrompt:
            parts = [self.rubric, f"Request: {context}", f"Response: {response}", RATING_REQUEST]
            return JudgePrompt("\n\n".join(parts), RATING_ENDING)

        def is_within_limit(context: str) -> bool:
            remaining = self.judge.count_remaining_tokens(build_with_context(context))
            return remaining >= MAX_RATING_TOKENS

        context = truncate_middle(format_prompt(prompt), is_within_limit)
        if context is None:
            raise InputError(
                f"a response exceeds the {self.judge.backend.max_length}-token limit of "
                f"{self.judge.name}: lower --max-new-tokens"
            )
        return build_with_context(context)
