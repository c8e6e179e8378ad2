"""The user's own function as the query selector: `--query-selector`."""

from dataclasses import dataclass

import numpy as np
import torch

from rlhf.runtime.importing import import_object
from rlhf_control.envs.base import Array
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.selection import QuerySelector
from rlhf_control.reward.returns import compute_clip_returns
from rlhf_data import InputError

MAX_CANDIDATE_BYTES = 200_000_000


@dataclass(frozen=True)
class CandidateClips:
    """C random recent clips of H steps. These are copies, with no true reward and no `info`."""

    observations: Array
    """The flat observation after each action: [C, H, O]. On Atari, only its newest frame."""
    actions: Array
    """The policy's actions: indices [C, H], or [C, H, action_size] with bounds at -1 and 1."""
    mask: Array
    """False for the steps that pad a clip after termination: [C, H]."""
    predicted_returns: Array | None
    """Each ensemble member's raw return: [C, M]. None until the reward model has trained."""
    query_size: int
    """The number of clips in a query, K."""
    rng: np.random.Generator
    """A generator that the run's seed determines."""

    def __len__(self) -> int:
        return len(self.mask)


@dataclass(frozen=True)
class UserQuerySelector(QuerySelector):
    reference: str
    """Names a function from `CandidateClips` and a count to clip indices [count, K]."""

    def select_queries(
        self, buffer: TrajectoryBuffer, starts: Array, count: int, use_disagreement: bool
    ) -> Array:
        config, size = self.config, self.config.query_size
        limit = max(
            count * size, MAX_CANDIDATE_BYTES // (config.clip_steps * self.spec.frame_bytes)
        )
        clip_count = min(count * size * config.candidate_count, limit)
        starts = self.rng.choice(starts, clip_count, replace=clip_count > len(starts))
        indices = buffer.get_clip_indices(starts, config.clip_steps)
        returns = compute_clip_returns(
            torch.from_numpy(indices.gather_column(buffer.raw_rewards)),
            torch.from_numpy(indices.mask),
            torch.from_numpy(indices.gather_column(buffer.raw_terminal_rewards)),
        )
        candidates = CandidateClips(
            indices.gather_column(buffer.frames),
            indices.gather_column(buffer.actions),
            indices.mask,
            returns.numpy() if use_disagreement else None,
            size,
            self.rng,
        )
        result = import_object(self.reference)(candidates, count)
        return starts[self._parse_indices(result, count, clip_count)]

    def _parse_indices(self, result: object, count: int, clip_count: int) -> Array:
        try:
            indices = np.asarray(result)
        except ValueError:  # Rows of different lengths.
            indices = np.empty(0)
        if (
            indices.shape != (count, self.config.query_size)
            or indices.dtype.kind not in "iu"
            or not ((indices >= 0) & (indices < clip_count)).all()
            or not np.diff(np.sort(indices)).all()
        ):
            raise InputError(
                f"query_selector {self.reference} must return {count} rows of "
                f"{self.config.query_size} distinct indices from 0 to {clip_count - 1}, but "
                f"returned {' '.join(repr(result).split()):.100}"
            )
        return indices
