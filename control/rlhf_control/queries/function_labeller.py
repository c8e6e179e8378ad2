"""The user's Python function as the labeller: `--labeller FILE.py:FUNCTION`."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from rlhf.labelling.labeller import FunctionLabeller, Labeller
from rlhf.runtime.importing import import_object
from rlhf_control.clips import collate_clips
from rlhf_control.envs.base import Array, VectorEnv
from rlhf_control.queries.labellers import ClipQuery
from rlhf_control.user_code import find_source_file, normalize_reference
from rlhf_data import Comparison, InputError, Preference, Query


@dataclass(frozen=True)
class ClipView:
    """One clip, as a labelling function receives it. It ends early if its episode terminates."""

    observations: Any
    """The observation after each action, as the environment returned it, with a leading step axis.
    A Dict or Tuple space gives a dict or tuple of such arrays."""
    actions: Array
    """The action of each step, as the environment received it."""
    infos: list[dict[str, Any]]
    """The `info` of each step. Atari games and MuJoCo tasks have empty ones."""
    render: Callable[[], Array]
    """Returns the RGB frame of each step: [steps, height, width, 3]."""


def calls_render(reference: str) -> bool:
    """Return whether the file of the function `reference` accesses a `render` attribute.

    Render states must be recorded at every step, before it is known which clips are selected. That
    is slow, so it is done only for a function that may need them, or with `--record-frames`.
    """
    path = find_source_file(reference)
    return bool(path and re.search(rb"\.render\b", path.read_bytes()))


def create_function_labeller(reference: str, env: VectorEnv, audit: dict[str, Any]) -> Labeller:
    """Return a labeller that answers a `ClipQuery` with the result of a function.

    Args:
        reference: FILE.py:NAME or MODULE:NAME of a function that takes a list of K `ClipView`s.
            It returns K scores; or `{(i, j): p}`, where p is the probability that clip i is better
            than clip j; or None for "cannot tell".
        env: The environment that produced the clips.
        audit: Values to record with each label.
    """
    function, name = import_object(reference), normalize_reference(reference)

    def label_query(query: Query) -> Preference | Query:
        assert isinstance(query, ClipQuery)
        result = function([_create_view(query, index, env) for index in range(len(query.items))])
        if result is None:
            return query
        if isinstance(result, Mapping):
            comparisons = _parse_probabilities(result, len(query.items), name)
            details = {"step": query.step, **audit}
            return Preference(query, comparisons, name, details) if comparisons else query
        scores = _parse_scores(result, len(query.items), name)
        return Preference.ranking(query, scores, name, step=query.step, returns=scores, **audit)

    return FunctionLabeller(name, lambda queries: list(map(label_query, queries)))


def _create_view(query: ClipQuery, index: int, env: VectorEnv) -> ClipView:
    buffer, (steps, envs, mask) = query.buffer, query.clip_indices
    steps, env_index = steps[index, mask[index]], envs[index, 0]
    clip = buffer.extract_clip(np.array([steps[0], env_index]), len(steps), env.spec.frame_stack)
    flat_observations = collate_clips([clip], env.spec).next_observations[0].numpy().copy()
    observations, actions = env.decode_steps(flat_observations, clip.actions)
    infos = [dict(info or {}) for info in buffer.infos[steps, env_index]]
    return ClipView(
        observations, actions, infos, partial(_render_clip, query, steps, env_index, env)
    )


def _render_clip(query: ClipQuery, steps: Array, env_index: int, env: VectorEnv) -> Array:
    if not query.buffer.render_states.shape[1]:
        raise InputError(
            "clip.render() has no frames: start a new run with --record-frames, which needs an "
            "environment that renders RGB frames"
        )
    return env.render_frames(query.buffer.render_states[steps, env_index], for_labelling=True)


def _parse_scores(result: Any, clip_count: int, name: str) -> list[float]:
    try:
        scores = [np.asarray(score, float).item() for score in result]
    except TypeError, ValueError:
        scores = []
    is_unordered = isinstance(result, set | str)
    if is_unordered or len(scores) != clip_count or not np.isfinite(scores).all():
        raise _create_result_error(result, clip_count, name)
    return scores


def _parse_probabilities(
    result: Mapping[Any, Any], clip_count: int, name: str
) -> tuple[Comparison, ...]:
    """Return comparisons with i < j. A pair that `result` has in both orders is averaged."""
    probabilities: dict[tuple[int, int], list[float]] = defaultdict(list)
    for pair, value in result.items():
        try:
            (i, j), p = map(operator.index, pair), np.asarray(value, float).item()
        except TypeError, ValueError:
            raise _create_result_error(result, clip_count, name) from None
        if not (0 <= min(i, j) < max(i, j) < clip_count and 0 <= p <= 1):
            raise _create_result_error({pair: value}, clip_count, name)
        probabilities[min(i, j), max(i, j)].append(p if i < j else 1 - p)
    return tuple(Comparison(i, j, fmean(p)) for (i, j), p in sorted(probabilities.items()))


def _create_result_error(result: Any, clip_count: int, name: str) -> InputError:
    return InputError(
        f"{name} must return {clip_count} finite scores, {{(i, j): probability}} with different "
        f"clip indices from 0 to {clip_count - 1}, or None, but returned {result!r:.100}"
    )
