"""The inputs of a reward, the base class of every reward, and the validation of its scores."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Self

from rlhf_data import InputError, Prompt, Response

type RewardFunction = Callable[..., Any]
"""`f(prompts, responses, COLUMN...)`, or a reward function written for TRL's trainers."""


@dataclass(frozen=True)
class RewardBatch:
    """The rows to score. Every sequence has one element for each response."""

    prompts: Sequence[Prompt]
    responses: Sequence[Response]
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    token_ids: Sequence[Sequence[int]] | None = None
    """The sampled tokens of each response, in the policy's vocabulary."""

    def __post_init__(self) -> None:
        if len(self.prompts) != len(self.responses):
            raise InputError(
                f"a reward needs one prompt for each response, but got {len(self.prompts)} "
                f"prompts and {len(self.responses)} responses"
            )

    @classmethod
    def from_rows(
        cls,
        prompts: Sequence[Prompt],
        responses: Sequence[Response | str],
        columns: Mapping[str, Sequence[Any]] | None = None,
        token_ids: Sequence[Sequence[int]] | None = None,
    ) -> Self:
        """Create a batch in which a string response is a finished reply with no other part.

        Args:
            prompts: One prompt for each response.
            responses: Whole assistant turns, or reply strings.
            columns: The extra data columns by name, each with one value for each response.
            token_ids: The sampled tokens of each response.
        """
        turns = [Response(turn) if isinstance(turn, str) else turn for turn in responses]
        return cls(prompts, turns, columns or {}, token_ids)

    def select_rows(self, rows: slice) -> RewardBatch:
        """Return the batch with every sequence and column sliced by `rows`."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        token_ids = None if self.token_ids is None else self.token_ids[rows]
        return RewardBatch(self.prompts[rows], self.responses[rows], columns, token_ids)


class Reward(ABC):
    """A source of scores. It is callable as `reward(prompts, responses, COLUMN=values...)`."""

    name: str

    @property
    def center(self) -> float:
        """The mean score on the reward's own training distribution, or 0 if that is unknown."""
        return 0.0

    @property
    def truncation_counts(self) -> Counter[str]:
        """The inputs that this process truncated to fit the reward's token limit."""
        return Counter()

    def check_prompt(self, prompt: Prompt) -> None:  # noqa: B027 (Most rewards read any prompt.)
        """Raise `UnusableRowError` if no response to `prompt` could be scored."""

    @abstractmethod
    def score_batch(self, batch: RewardBatch) -> Any:
        """Return one score for each row of a non-empty `batch`, before validation."""

    def compute_scores(self, batch: RewardBatch) -> list[float | None]:
        """Return a finite score for each row of `batch`, or None where it does not apply."""
        if not batch.responses:
            return []
        return validate_scores(self.score_batch(batch), len(batch.responses), self.name)

    def __call__(
        self, prompts: Sequence[Prompt], responses: Sequence[Response | str], **columns: Any
    ) -> list[Any]:
        """Return one finite score for each response, or None where the reward does not apply.

        Args:
            prompts: One prompt for each response.
            responses: Whole assistant turns, or reply strings.
            columns: The extra data columns, each with one value for each response.
        """
        return self.compute_scores(RewardBatch.from_rows(prompts, responses, columns))


def validate_scores(returned: Any, response_count: int, reward_name: str) -> list[float | None]:
    """Convert `returned` to `response_count` finite floats and Nones.

    Otherwise, raise an `InputError` that names the reward as `reward_name`.
    """
    try:
        if isinstance(returned, str | bytes | Mapping | Set) or not isinstance(returned, Iterable):
            raise TypeError
        scores = [_parse_score(value) for value in returned]
    except TypeError, ValueError, OverflowError:
        raise InputError(
            f"the reward {reward_name} must return a list of numbers, not {returned!r:.80}"
        ) from None
    if len(scores) != response_count:
        raise InputError(
            f"the reward {reward_name} returned {len(scores)} scores for {response_count} responses"
        )
    if not all(score is None or math.isfinite(score) for score in scores):
        raise InputError(f"the reward {reward_name} returned NaN or infinity")
    return scores


def _parse_score(value: Any) -> float | None:
    if isinstance(value, str | bytes):  # float() would parse "1".
        raise TypeError
    return None if value is None else float(value)
