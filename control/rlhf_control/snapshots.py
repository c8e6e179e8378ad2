"""Keeping snapshots of the policy, and selecting the one to export by the training reward.

Policy gradients can degrade a converged policy. The final reward model has seen every label, so it
can detect that without the true reward.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rlhf_control.algorithms.collector import RolloutCollector
from rlhf_control.algorithms.policy import Policy
from rlhf_control.envs.base import VectorEnv
from rlhf_control.modules.state_dict import export_state_dict, import_state_dict
from rlhf_control.reward.source import RewardSource
from rlhf_control.workers.policy import PolicyWorker

MAX_EPISODE_STEPS, CHUNK_STEPS = 1000, 25
MIN_STANDARD_ERRORS, MIN_GAIN = 2.5, 0.02
"""A snapshot's mean gain per step over the final policy, in standard deviations of the reward, must
exceed `MIN_GAIN` by this many standard errors."""

type Snapshots = dict[int, dict[str, Tensor]]
"""Policy weights under their stored keys, by environment step."""


class SnapshotRecorder:
    """Steps `worker`, and copies its policy at `count` even intervals after `start_step`."""

    def __init__(self, worker: PolicyWorker, count: int, start_step: int = 0) -> None:
        self.worker, self.count, self.start_step = worker, count, start_step
        self.snapshots: Snapshots = {}

    def step(self) -> bool:
        did_work, scheduler = self.worker.step(), self.worker.scheduler
        start_progress = self.start_step / scheduler.total_steps
        progress = (scheduler.get_progress() - start_progress) / (1 - start_progress)
        recorded_count = len(self.snapshots.keys() - {self.start_step})
        if progress < 1 and recorded_count < int(progress * (self.count + 1)):
            self.record_snapshot()
        return did_work

    def record_snapshot(self) -> None:
        """Copy the policy now, unless `count` is 0."""
        if self.count:
            self.snapshots[self.worker.state.steps] = copy_weights(self.worker.policy)


class EpisodeScores(NamedTuple):
    """One episode in each of N environments, in standard deviations of the training reward."""

    returns: Tensor  # [N] undiscounted
    lengths: Tensor  # [N]
    padding_rewards: Tensor  # [N] the terminal reward, or a truncated episode's mean reward


def copy_weights(policy: Policy) -> dict[str, Tensor]:
    """Return a CPU copy of the state of `policy`, under its stored keys."""
    return {name: tensor.to("cpu", copy=True) for name, tensor in export_state_dict(policy).items()}


def restore_best_snapshot(
    policy: Policy,
    snapshots: Snapshots,
    reward: RewardSource,
    env: VectorEnv,
    max_steps: int,
) -> int | None:
    """Load the best snapshot into `policy` and return its step, or None to keep `policy`.

    Args:
        policy: The final policy.
        snapshots: The earlier candidates.
        reward: The final training reward.
        env: Is reset for each candidate, so that all have the same initial states.
        max_steps: The steps after which an episode is truncated.
    """
    steps, candidates = [None, *snapshots], [copy_weights(policy), *snapshots.values()]
    scores = []
    for weights in candidates:
        import_state_dict(policy, weights)
        scores.append(score_episodes(policy, env, reward, min(max_steps, MAX_EPISODE_STEPS)))
    index = select_candidate(scores)
    import_state_dict(policy, candidates[index])
    return steps[index]


def score_episodes(
    policy: Policy, env: VectorEnv, reward: RewardSource, max_steps: int
) -> EpisodeScores:
    """Score `policy` by `reward` on one episode of up to `max_steps` steps per copy in `env`."""
    collector = RolloutCollector(env, policy, explore=False)
    returns, lengths = torch.zeros(2, len(collector.observations), device=policy.device)
    has_ended, has_terminated = torch.zeros(2, len(returns), dtype=torch.bool, device=policy.device)
    for start in range(0, max_steps, CHUNK_STEPS):
        steps = collector.collect_rollout(min(CHUNK_STEPS, max_steps - start))
        rewards, terminal_reward = reward.postprocessor(
            reward.predict_raw_rewards(steps), reward.raw_terminal_reward
        )
        ends = steps.rollout.terminated | steps.rollout.truncated
        mask = (ends.cumsum(0) == ends) & ~has_ended
        returns += (rewards * mask).sum(0)
        lengths += mask.sum(0)
        has_terminated |= (steps.rollout.terminated & mask).any(0)
        has_ended |= ends.any(0)
        if has_ended.all():
            break
    padding_rewards = torch.where(has_terminated, terminal_reward, returns / lengths)
    std = reward.postprocessor.normalizer.std
    return EpisodeScores(returns / std, lengths, padding_rewards / std)


def select_candidate(scores: Sequence[EpisodeScores]) -> int:
    """Return the index of the best of `scores` that is significantly better than the first, or 0.

    Episodes are padded to the longest, so the offset of the reward has no effect.
    """
    returns, lengths, padding_rewards = map(torch.stack, zip(*scores, strict=True))
    means = (returns + (lengths.max() - lengths) * padding_rewards) / lengths.max()
    gains, episode_count = means - means[0], means.shape[1]
    if episode_count < 2:
        return 0
    standard_errors = gains.std(1) / math.sqrt(episode_count)
    is_significant = gains.mean(1) - MIN_STANDARD_ERRORS * standard_errors > MIN_GAIN
    return int((gains.mean(1) * is_significant).argmax()) if is_significant.any() else 0
