"""Collecting rollouts."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlhf_control.algorithms.buffers import Transitions
from rlhf_control.algorithms.policy import Policy
from rlhf_control.envs.base import Array, GroundTruth, VectorEnv


class CollectedSteps(NamedTuple):
    """A rollout and, separately, the data that only labellers and evaluation may read."""

    rollout: Transitions
    ground_truth: list[GroundTruth]  # One per step.
    render_states: Array  # [T, num_rendered_envs, ...]

    @property
    def true_rewards(self) -> Array:
        """[T, N]"""
        return np.stack([step.rewards for step in self.ground_truth], dtype=np.float32)

    @property
    def infos(self) -> Array:
        """An object array [T, N] of each step's `info`, or of None if the environment has none."""
        infos = np.full(self.rollout.terminated.shape, None)
        for row, step in zip(infos, self.ground_truth, strict=True):
            row[: len(step.infos)] = step.infos
        return infos


class RolloutCollector:
    """Steps `env` with `policy`. Episodes continue from one rollout to the next.

    Args:
        env: The environments, which are reset here.
        policy: The policy that selects actions.
        record_render_states: Whether to record what `env.render_frames` needs.
        explore: If False, select actions as evaluation does.
    """

    def __init__(
        self,
        env: VectorEnv,
        policy: Policy,
        record_render_states: bool = False,
        explore: bool = True,
    ) -> None:
        self.env, self.policy, self.record_render_states = env, policy, record_render_states
        self.explore = explore
        self.observations = self._to_tensor(env.reset())
        self.noise = torch.randn(len(self.observations), env.spec.action_size, device=policy.device)

    @torch.no_grad()
    def collect_rollout(self, step_count: int) -> CollectedSteps:
        """Take `step_count` steps in each environment."""
        policy, inputs, results, ground_truth = self.policy, [], [], []
        render_states: list[Any] = []
        for _ in range(step_count):
            normalized = policy.observation_normalizer(self.observations)
            features = policy.actor.feature_extractor(normalized)
            if self.explore:
                actions = self._sample_actions(features)
            else:
                actions = policy.actor.predict_actions(features)
            result, step_truth = self.env.step(actions.cpu().numpy())
            inputs.append((self.observations, features, actions))
            results.append((result.next_observations, result.terminated, result.truncated))
            ground_truth.append(step_truth)
            render_states.append(self.env.get_render_states() if self.record_render_states else [])
            self.observations = self._to_tensor(result.observations)

        observations, features, actions = map(torch.stack, zip(*inputs, strict=True))
        next_observations, terminated, truncated = (
            self._to_tensor(np.stack(column)) for column in zip(*results, strict=True)
        )
        steps = Transitions(observations, next_observations, actions, terminated, truncated)
        rollout = policy.complete_rollout(steps, features, self.observations)
        return CollectedSteps(rollout, ground_truth, np.array(render_states))

    def _sample_actions(self, features: Tensor) -> Tensor:
        """Sample from the policy, with noise that follows a unit-variance AR(1) process."""
        correlation = self.policy.config.noise_correlation
        innovation = torch.randn_like(self.noise)
        self.noise.mul_(correlation).add_(innovation, alpha=(1 - correlation**2) ** 0.5)
        return self.policy.actor.sample_actions(features, self.noise)

    def _to_tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.policy.device)
