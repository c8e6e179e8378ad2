"""A prompt and its responses as tokens: the unit that every model of this track reads."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TokenizedGroup:
    """A prompt and its responses. `prompt + responses[k]` is the whole k-th sequence."""

    prompt: list[int]
    responses: list[list[int]]
    loss_mask: list[bool] | None = None
    """For a group with one response that spans several turns: which of its tokens are targets.
    With None, every response token is a target."""

    def __len__(self) -> int:
        return len(self.prompt) + sum(map(len, self.responses))

    def get_target_offsets(self, response: Sequence[int]) -> Sequence[int]:
        """Return the indices in `response` of the tokens whose log-probabilities count."""
        if self.loss_mask is None:
            return range(len(response))
        return [offset for offset, is_target in enumerate(self.loss_mask) if is_target]


def get_common_prefix_length(sequences: Sequence[Sequence[int]]) -> int:
    """Return the length of the longest prefix that all `sequences` share."""
    first, last = min(map(list, sequences)), max(map(list, sequences))
    pairs = enumerate(zip(first, last, strict=False))
    return next((index for index, (low, high) in pairs if low != high), len(first))
