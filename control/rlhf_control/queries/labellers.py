"""The labellers that answer queries about clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from rlhf.labelling import scripted
from rlhf.labelling.labeller import FunctionLabeller, Labeller
from rlhf_control.clips import Clip, collate_clips
from rlhf_control.queries.buffer import ClipIndices, TrajectoryBuffer
from rlhf_control.reward.source import LearnedReward, check_finite_rewards
from rlhf_data import Comparison, Preference, Query, Store

SCRIPTED_PREFIX = "scripted-"
REWARD_MODEL_NAME = "reward-model"


@dataclass(frozen=True, kw_only=True, eq=False)
class ClipQuery(Query):
    """A query with the context that a programmatic labeller reads. Only its items are stored."""

    buffer: TrajectoryBuffer
    clip_indices: ClipIndices
    """The indices of the K clips in `buffer`."""
    reference_indices: ClipIndices
    """The indices of a random sample of the clips in `buffer`."""
    step: int


def create_scripted_labeller(
    teacher: scripted.Teacher, rng: np.random.Generator, audit: dict[str, Any]
) -> Labeller:
    """Return a labeller that answers a `ClipQuery` from the true reward.

    Args:
        teacher: The rule that compares each pair of the query's clips.
        rng: The source of the teacher's noise.
        audit: Values to record with each label.
    """
    name = SCRIPTED_PREFIX + teacher

    def label_query(query: Query) -> Preference | Query:
        assert isinstance(query, ClipQuery)
        rewards, reference_rewards = (
            check_finite_rewards(get_true_rewards(query.buffer, indices))
            for indices in (query.clip_indices, query.reference_indices)
        )
        reference_returns = reference_rewards.sum(axis=1)
        comparisons = tuple(
            Comparison(i, j, p)
            for i, j in combinations(range(len(rewards)), 2)
            if (p := scripted.label_pair(teacher, rewards[[i, j]], reference_returns, rng))
            is not None
        )
        details = {"step": query.step, "returns": rewards.sum(axis=1).tolist(), **audit}
        return Preference(query, comparisons, name, details) if comparisons else query

    return FunctionLabeller(name, lambda queries: list(map(label_query, queries)))


def create_reward_labeller(reward: LearnedReward, store: Store) -> Labeller:
    """Return a labeller that ranks clips in `store` by their return under `reward`."""

    def label_queries(queries: Sequence[Query]) -> list[Preference]:
        preferences = []
        for query in queries:
            clips = [Clip.from_store(store, clip_id) for clip_id in query.items]
            returns = reward.score_clips(collate_clips(clips, reward.ensemble.spec))
            preferences.append(Preference.ranking(query, returns.tolist(), REWARD_MODEL_NAME))
        return preferences

    return FunctionLabeller(REWARD_MODEL_NAME, label_queries)


def get_true_rewards(buffer: TrajectoryBuffer, indices: ClipIndices) -> np.ndarray:
    """Return the true rewards [..., H] at `indices` in `buffer`, and zero after termination."""
    return np.where(indices.mask, indices.gather_column(buffer.true_rewards), 0)
