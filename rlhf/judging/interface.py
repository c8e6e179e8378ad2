"""The inputs and outputs of a judge, and the protocols that it implements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

PAIRWISE_LABELS = ("1", "2")
POINTWISE_LABELS = ("Yes", "No")
DEFAULT_PAIRS_PER_BATCH = 16
BYTES_PER_TOKEN = 3
"""A conservative estimate: English text averages about 4."""


@dataclass(frozen=True)
class JudgePrompt:
    """One input to a judge."""

    body: str
    """The user message."""
    ending: str
    """The prefix of the judge's reply. The label or the rationale follows it directly."""
    labels: tuple[str, str] = PAIRWISE_LABELS
    """The two continuations whose logits are read."""
    images: tuple[bytes, ...] = ()
    """PNG files, which precede `body` in the user message."""

    @property
    def text(self) -> str:
        return f"{self.body}\n\n{self.ending}"

    def list_content(self, text: str) -> list[str | bytes]:
        """Return the parts of a user message: the images, numbered if several, and then `text`."""
        parts: list[str | bytes] = []
        for number, image in enumerate(self.images, 1):
            parts += [f"Image {number}:", image] if len(self.images) > 1 else [image]
        return [*parts, text]


@dataclass(frozen=True)
class JudgeLogits:
    logits: tuple[float, float]
    """In the order of `JudgePrompt.labels`."""
    label_mass: float | None = None
    """The total probability of the two labels, or None if the judge does not report it."""


@dataclass(frozen=True)
class JudgeFailure:
    """A failure that is specific to one prompt. Its query is skipped."""

    reason: str


class LabelScorer(Protocol):
    """The least that a judge provides."""

    name: str
    pairs_per_batch: int
    """The approximate number of pairs that a job labels between two writes of its results."""

    def score_labels(self, prompts: Sequence[JudgePrompt]) -> Sequence[JudgeLogits | JudgeFailure]:
        """Return the logits of the two labels of each of `prompts`."""


class Judge(LabelScorer, Protocol):
    """A judge of text, which may have to be truncated, and may be given a rationale."""

    def generate_rationales(
        self, prompts: Sequence[JudgePrompt], max_new_tokens: int
    ) -> Sequence[str | JudgeFailure]:
        """Return the greedy continuation of each of `prompts`, up to `max_new_tokens` long."""

    def count_remaining_tokens(self, prompt: JudgePrompt) -> int:
        """Return the token limit minus the length of `prompt`, which may be negative."""


def estimate_token_count(prompt: JudgePrompt) -> int:
    """Estimate the length of `prompt` for a judge whose tokenizer is unavailable."""
    return len(prompt.text.encode(errors="replace")) // BYTES_PER_TOKEN
