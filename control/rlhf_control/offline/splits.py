"""Splitting labels so that no held-out clip shares a step with a training clip.

Stored clips overlap, and a control run's do not record where they were cut from, so a step is
identified by its observation and action. Content that occurs with different neighbors is a state
that recurs, as in a grid world. Such a step is identified by its index in the imported
trajectories, or else by its clip.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from itertools import pairwise

import numpy as np

from rlhf_control.clips import Clip
from rlhf_control.envs.base import Array
from rlhf_data import Answer, InputError


def hash_steps(clip: Clip) -> Array:
    """Return a hash of the content of each step of `clip`, excluding padding after termination."""
    frames, actions = clip.frames[-len(clip.mask) :], clip.actions.astype(np.float32)
    frames = frames.astype(np.float32) if frames.dtype.kind == "f" else frames
    steps = np.flatnonzero(clip.mask)
    return np.array([_hash_bytes(frames[t].tobytes() + actions[t].tobytes()) for t in steps], int)


def identify_steps(answers: Sequence[Answer], contents: Mapping[str, Array]) -> list[Array]:
    """Return the ids of the steps of each of `answers`.

    `contents` maps each of their clip ids to the result of `hash_steps`.
    """
    recurring = _find_recurring_contents(list(contents.values()))
    is_recurring = {
        clip_id: np.array([value in recurring for value in hashes.tolist()], bool)
        for clip_id, hashes in contents.items()
    }
    step_ids = []
    for answer in answers:
        clip_ids, starts = answer.preference.query.items, answer.preference.audit.get("starts")
        parts = []
        for index, clip_id in enumerate(clip_ids):
            # An index is combined with the content, so that different files rarely collide.
            origin = starts[index] if starts else _hash_bytes(clip_id.encode())
            positions = origin + 1 + np.arange(len(contents[clip_id]))
            parts.append(contents[clip_id] ^ positions * is_recurring[clip_id])
        step_ids.append(np.concatenate(parts))
    return step_ids


def find_disjoint_labels(step_ids: Sequence[Array], other_step_ids: Sequence[Array]) -> list[int]:
    """Return the indices of the `step_ids` that have no element of `other_step_ids`."""
    others = set(np.concatenate(other_step_ids).tolist())
    return [index for index, ids in enumerate(step_ids) if others.isdisjoint(ids.tolist())]


def split_by_step(
    answers: Sequence[Answer], step_ids: Sequence[Array], fraction: float, seed: int
) -> tuple[list[int], list[int]]:
    """Return the indices of training and held-out labels. Other labels have steps on both sides.

    Args:
        answers: The labels of one store.
        step_ids: The result of `identify_steps` for them.
        fraction: The target for held-out labels, as a fraction of those on either side.
        seed: Selects the held-out labels.
    """
    order = _order_labels(answers, np.random.default_rng(seed))
    # A label can train while the number of held-out labels is at most its first conflict's rank.
    first_ranks: dict[int, int] = {}
    conflict_ranks = np.empty(len(order), int)
    for rank, index in enumerate(order):
        ids = step_ids[index].tolist()
        conflict_ranks[index] = min((first_ranks.setdefault(i, rank) for i in ids), default=rank)
    held_out_counts = np.arange(1, len(order))
    training_counts = len(order) - np.searchsorted(np.sort(conflict_ranks), held_out_counts)
    if not training_counts.any():
        raise InputError(
            f"the {len(order):,} labels cannot be split so that no step is on both sides: "
            "give --eval-data, or --held-out 0"
        )
    errors = np.abs(held_out_counts / (held_out_counts + training_counts) - fraction)
    count = held_out_counts[np.where(training_counts > 0, errors, np.inf).argmin()]
    return np.flatnonzero(conflict_ranks >= count).tolist(), sorted(order[:count].tolist())


def _order_labels(answers: Sequence[Answer], rng: np.random.Generator) -> Array:
    """Return the order in which labels are held out.

    Imported labels come from a window of consecutive steps that grows from a random index. With
    heavily overlapping clips, a random sample would share a step with every other label.
    """
    starts = [answer.preference.audit.get("starts", ()) for answer in answers]
    if not all(starts):
        return rng.permutation(len(answers))
    period = max(map(max, starts)) + 1
    offset = int(rng.integers(period))
    distances = [max((start - offset) % period for start in row) for row in starts]
    return np.argsort(distances, kind="stable")


def _hash_bytes(content: bytes) -> int:
    return int.from_bytes(blake2b(content, digest_size=7).digest())


def _find_recurring_contents(clips: Sequence[Array]) -> set[int]:
    """Return the step hashes in `clips` with several predecessors or successors, or repeated."""
    transitions = {pair for hashes in clips for pair in pairwise(hashes.tolist())}
    recurring = {first for first, second in transitions if first == second}
    for column in zip(*transitions, strict=True):
        recurring |= {value for value, count in Counter(column).items() if count > 1}
    return recurring
