"""Selecting the clips of each query, by ensemble disagreement and by novelty."""

from dataclasses import dataclass

import numpy as np
import torch

from rlhf.reward.query_selection import select_by_disagreement
from rlhf_control.envs.base import Array, EnvSpec
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.config import QueryConfig
from rlhf_control.queries.novelty import compute_pixel_novelty, compute_vector_novelty
from rlhf_control.reward.returns import compute_clip_returns
from rlhf_data import InputError

NOVELTY_EXPONENT = 4
"""Concentrates exploratory queries on the most novel clips."""


@dataclass(frozen=True)
class QuerySelector:
    config: QueryConfig
    spec: EnvSpec
    rng: np.random.Generator

    def find_clip_starts(self, buffer: TrajectoryBuffer) -> Array:
        """Return every valid clip start in `buffer`: [count, 2]."""
        starts = buffer.find_clip_starts(self.config.clip_steps, self.spec.frame_stack)
        starts = buffer.select_recorded_starts(starts)
        if len(starts) < 2:
            raise InputError(
                f"episodes are shorter than a clip of {self.config.clip_steps} steps: "
                "lower it with --tune queries.clip_steps=N"
            )
        return starts

    def select_queries(
        self, buffer: TrajectoryBuffer, starts: Array, count: int, use_disagreement: bool
    ) -> Array:
        """Return the clip starts of `count` queries: [count, K, 2].

        Args:
            buffer: The trajectories, with their predicted rewards.
            starts: The clip starts to select from: [start_count, 2].
            count: The number of queries.
            use_disagreement: False while the reward model is untrained.
        """
        candidate_count = self.config.candidate_count if use_disagreement else 1
        novelty_fraction = self.config.novelty_fraction if self.spec.image_shapes else 0
        novel_count = self.rng.binomial(count, novelty_fraction)
        uniform_count = count - novel_count
        uniform_indices = self.rng.integers(len(starts), size=uniform_count * candidate_count)
        groups = [(uniform_indices, uniform_count)] if uniform_count else []
        for index in self._sample_by_novelty(buffer, starts, novel_count):
            groups.append((np.full(candidate_count, index), 1))
        return np.concatenate([self._select_candidates(buffer, starts, *group) for group in groups])

    def select_exploratory_queries(
        self, buffer: TrajectoryBuffer, starts: Array, count: int
    ) -> Array:
        """Like `select_queries`, with a first clip that terminates or has a novel vector.

        `buffer`, `starts`, `count` and the shape of the result are the same as there.
        """
        novelty = (
            compute_vector_novelty(torch.from_numpy(buffer.frames)).numpy() ** NOVELTY_EXPONENT
        )
        weights = sum(values / (values.sum() + 1e-9) for values in (novelty, buffer.terminated))
        first_indices = self._sample_by_step_weights(buffer, starts, np.asarray(weights), count)
        return self._select_candidates(buffer, starts, first_indices, count)

    def _sample_by_novelty(self, buffer: TrajectoryBuffer, starts: Array, count: int) -> Array:
        """Sample indices of `starts` by pixel novelty."""
        if not count:
            return np.empty(0, int)
        novelty = compute_pixel_novelty(buffer.frames, self.spec)
        return self._sample_by_step_weights(buffer, starts, novelty, count)

    def _sample_by_step_weights(
        self, buffer: TrajectoryBuffer, starts: Array, step_weights: Array, count: int
    ) -> Array:
        """Sample indices of `starts` in proportion to a clip's maximum `step_weights` [T, N]."""
        indices = buffer.get_clip_indices(starts, self.config.clip_steps)
        weights = indices.gather_column(step_weights).max(axis=1) + 1e-9
        return self.rng.choice(len(starts), count, p=weights / weights.sum())

    def _select_candidates(
        self, buffer: TrajectoryBuffer, starts: Array, first_indices: Array, count: int
    ) -> Array:
        """Add random clips to each of `first_indices`, and keep `count` by disagreement."""
        query_size = self.config.query_size
        offsets = self.rng.integers(1, len(starts), size=(len(first_indices), query_size - 1))
        offsets = np.pad(offsets, [(0, 0), (1, 0)])
        candidates = starts[(first_indices[:, None] + offsets) % len(starts)]
        indices = buffer.get_clip_indices(candidates, self.config.clip_steps)
        returns = compute_clip_returns(
            torch.from_numpy(indices.gather_column(buffer.raw_rewards)),
            torch.from_numpy(indices.mask),
            torch.from_numpy(indices.gather_column(buffer.raw_terminal_rewards)),
        )
        return candidates[select_by_disagreement(returns, count)]
