"""Measuring a policy by its true return and by the environment's other episode metrics."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlhf_control.algorithms.policy import Policy
from rlhf_control.envs.base import Array, GroundTruth, StepResult, VectorEnv
from rlhf_data.files import atomic_write

MAX_VIDEO_FRAMES = 1000
SUCCESS_RATE = "success_rate"
"""The metric that is 1 for a successful episode, and 0 for any other."""

type EpisodeMetrics = dict[str, float]


class EpisodeStatistics:
    """Sums the metrics of `num_envs` environments, and keeps the last complete episode of each."""

    def __init__(self, num_envs: int) -> None:
        self.totals: dict[str, Array] = defaultdict(lambda: np.zeros(num_envs))
        self.last_episodes: dict[int, EpisodeMetrics] = {}

    def record_step(self, ground_truth: GroundTruth) -> dict[int, EpisodeMetrics]:
        """Add one step's `ground_truth`, and return the episodes it ended, by environment index."""
        for name, values in ground_truth.episode_metrics.items():
            self.totals[name] += values
        episodes = {
            int(index): {name: float(totals[index]) for name, totals in self.totals.items()}
            for index in np.flatnonzero(ground_truth.episode_ended)
        }
        for totals in self.totals.values() if episodes else ():
            totals[ground_truth.episode_ended] = 0
        self.last_episodes |= episodes
        return episodes

    def compute_recent_means(self) -> EpisodeMetrics:
        return compute_metric_means(list(self.last_episodes.values()))


@dataclass(frozen=True)
class EvaluationResult:
    episodes: list[EpisodeMetrics]
    render_states: Array | None
    """The render states of up to `MAX_VIDEO_FRAMES` steps of the first episode."""
    step_rewards: list[Array]
    """The learned and the true reward of each step of each episode: [steps, 2]."""


def evaluate_policy(
    policy: Policy,
    env: VectorEnv,
    record_render_states: bool = False,
    predict_rewards: Callable[[StepResult, torch.Tensor], Array] | None = None,
) -> EvaluationResult:
    """Run exactly one episode in each environment, so that short episodes are not oversampled.

    Args:
        policy: Acts through `predict_actions`.
        env: Is reset first, and is left open.
        record_render_states: Whether to keep the first environment's render states, for a video.
        predict_rewards: Maps a step's result and actions to learned rewards [N]. Without it, they
            are NaN.
    """
    observations = env.reset()
    num_envs = len(observations)
    statistics, render_states, rewards = EpisodeStatistics(num_envs), list[Array](), list[Array]()
    episodes: dict[int, EpisodeMetrics] = {}
    successes: dict[int, bool] = {}
    lengths = np.zeros(num_envs, int)
    while active := [index for index in range(num_envs) if index not in episodes]:
        actions = policy.predict_actions(torch.from_numpy(observations))
        result, ground_truth = env.step(actions.cpu().numpy())
        if record_render_states and 0 not in episodes and len(render_states) < MAX_VIDEO_FRAMES:
            render_states.append(env.get_render_states()[0])
        learned = predict_rewards(result, actions) if predict_rewards else np.full(num_envs, np.nan)
        rewards.append(np.stack([learned, ground_truth.rewards], axis=1))
        lengths[active] += 1
        for index in active if ground_truth.infos else ():
            _update_success(successes, index, ground_truth.infos[index])
        episodes = statistics.record_step(ground_truth) | episodes
        observations = result.observations
    for index in episodes if successes else ():
        episodes[index][SUCCESS_RATE] = float(successes.get(index, False))
    return EvaluationResult(
        [episodes[index] for index in range(num_envs)],
        np.stack(render_states) if record_render_states else None,
        [row[:length] for row, length in zip(np.stack(rewards, axis=1), lengths, strict=True)],
    )


def _update_success(successes: dict[int, bool], index: int, info: Mapping[str, Any]) -> None:
    """The last `is_success` counts, as in Stable-Baselines3, or any `success`, as in Meta-World."""
    for key in "is_success", "success":
        value = info.get(key)
        is_scalar = isinstance(value, int | float | np.generic | np.ndarray) and np.size(value) == 1
        if is_scalar and (array := np.asarray(value)).dtype.kind in "biuf":
            has_succeeded = key == "success" and successes.get(index, False)
            successes[index] = has_succeeded or array.item() > 0
            return


def finalize_episodes(
    episodes: Sequence[EpisodeMetrics], has_reward: bool, is_scripted: bool
) -> list[dict[str, Any]]:
    """Return copies of `episodes` with the same keys, and no `true_return` if it is meaningless.

    Args:
        episodes: The results of one or more calls of `evaluate_policy`.
        has_reward: Whether the environment returns a number as its reward.
        is_scripted: Whether a scripted teacher reads that reward. Otherwise, an environment may
            return a constant 0 in place of None.
    """
    returns = [episode["true_return"] for episode in episodes]
    is_meaningful = has_reward and np.isfinite(returns).all() and (is_scripted or any(returns))
    overrides = {} if is_meaningful else {"true_return": None}
    defaults = {SUCCESS_RATE: 0.0} if any(SUCCESS_RATE in episode for episode in episodes) else {}
    return [{**episode, **(defaults | episode), **overrides} for episode in episodes]


def write_episodes(directory: Path, episodes: Sequence[Mapping[str, Any]]) -> None:
    """Write one line for each of `episodes` to evaluation.jsonl in `directory`."""
    with atomic_write(directory / "evaluation.jsonl") as path:
        path.write_text("".join(json.dumps(episode) + "\n" for episode in episodes), "utf-8")


def compute_metric_means(episodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the mean of each metric over `episodes`, or None for a metric that is None."""
    return {
        name: None if value is None else float(np.mean([episode[name] for episode in episodes]))
        for name, value in (episodes[0] if episodes else {}).items()
    }
