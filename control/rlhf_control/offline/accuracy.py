"""A reward's accuracy on held-out comparisons, with an interval that allows for overlap."""

from collections.abc import Hashable, Sequence
from statistics import fmean

from rlhf.reward.bradley_terry import Pairs, compute_correctness
from rlhf.reward.metrics import compute_effective_sample_size, compute_wilson_interval
from rlhf_control.clips import Clip, collate_clips
from rlhf_control.reward.source import LearnedReward
from rlhf_data import Answer, Store
from rlhf_data.records import TIE

BLOCK_CLIP_LENGTHS = 2
"""Imported clips that start in one block of this many clip lengths form a cluster."""


def measure_accuracy(
    reward: LearnedReward, store: Store, answers: Sequence[Answer]
) -> dict[str, object]:
    """Return the accuracy of `reward` on the untied comparisons of `answers`, from `store`."""
    spec, device = reward.ensemble.spec, reward.ensemble.device
    outcomes: list[float] = []
    clusters: list[tuple[Hashable, Hashable]] = []
    for answer in answers:
        preference = answer.preference
        clips = [Clip.from_store(store, clip_id) for clip_id in preference.query.items]
        returns = reward.score_clips(collate_clips(clips, spec, device))
        pairs = Pairs.of([preference.comparisons], device)
        outcomes += compute_correctness(returns[None], pairs).tolist()
        keys = _get_clip_clusters(answer, BLOCK_CLIP_LENGTHS * store.subject["clip_steps"])
        clusters += [
            (keys[i], keys[j]) if p > TIE else (keys[j], keys[i])
            for (i, j, p), is_untied in zip(
                preference.comparisons, (pairs.p != TIE).tolist(), strict=True
            )
            if is_untied
        ]
    accuracy = fmean(outcomes) if outcomes else None
    interval = compute_two_way_interval(outcomes, clusters) if outcomes else None
    return {
        "accuracy": accuracy,
        "accuracy_interval": interval,
        "held_out_comparisons": len(outcomes),
    }


def compute_two_way_interval(
    outcomes: Sequence[float], clusters: Sequence[tuple[Hashable, Hashable]]
) -> list[float]:
    """Return the 95% interval of the mean of `outcomes`, which are clustered in two ways.

    The variance is the sum of the two one-way variances, less that of their intersection.

    Args:
        outcomes: At least one value from 0 to 1.
        clusters: For each outcome, the clusters of its winning and its losing clip.
    """
    by_winner, by_loser, by_both = (
        1 / compute_effective_sample_size(outcomes, keys)
        for keys in (*zip(*clusters, strict=True), clusters)
    )
    inverse_size = max(by_winner + by_loser - by_both, by_winner, by_loser)
    return compute_wilson_interval(fmean(outcomes), max(1, 1 / inverse_size))


def _get_clip_clusters(answer: Answer, block_steps: int) -> list[Hashable]:
    if starts := answer.preference.audit.get("starts"):
        return [("block", start // block_steps) for start in starts]
    return [("query", answer.query_id)] * len(answer.preference.query.items)
