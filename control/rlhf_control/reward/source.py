"""The one path from transitions to rewards, for training, queries, comparison and the wrapper."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rlhf.reward.ensemble import EnsembleRewardNormalizer
from rlhf.runtime import distributed
from rlhf_control.algorithms.buffers import Transitions
from rlhf_control.algorithms.collector import CollectedSteps
from rlhf_control.clips import ClipBatch
from rlhf_control.envs.base import Array
from rlhf_control.reward.config import RewardConfig
from rlhf_control.reward.ensemble import RewardEnsemble
from rlhf_control.reward.postprocessing import RewardPostprocessor
from rlhf_control.reward.returns import compute_clip_returns
from rlhf_data import InputError


class RewardSource(ABC):
    """Predicts raw rewards per ensemble member, and converts them to the training reward."""

    postprocessor: RewardPostprocessor
    raw_terminal_reward: Tensor
    """Each member's raw reward for a step after termination: [M]."""

    @abstractmethod
    def predict_raw_rewards(self, steps: CollectedSteps) -> Tensor:
        """Return each member's raw reward for `steps`: [T, N, M]."""

    @abstractmethod
    def relabel_rewards(self, steps: Transitions, stored_raw_rewards: Tensor) -> Tensor:
        """Return the current raw rewards of replayed `steps`, given their `stored_raw_rewards`."""

    @abstractmethod
    def sync_weights(self, weights: Mapping[str, Tensor] | None) -> None:
        """On every rank, adopt the main process's `weights`, if they are new."""

    def compute_training_rewards(
        self, raw_rewards: Tensor, terminated: Tensor, gamma: float
    ) -> Tensor:
        """Return the rewards that a policy trains on: [...].

        Args:
            raw_rewards: Each member's raw reward: [..., M].
            terminated: Whether each step reached a terminal state: [...].
            gamma: The policy's discount factor.
        """
        self.postprocessor.has_terminated |= bool(terminated.any())
        rewards, terminal_reward = self.postprocessor(raw_rewards, self.raw_terminal_reward)
        # Terminal states are absorbing: add the discounted sum of the terminal reward.
        terminal_value = terminal_reward * gamma / (1 - gamma)
        return rewards + terminal_value * terminated


class LearnedReward(RewardSource):
    """The reward of a frozen `ensemble`, with a dead zone of `dead_zone` standard deviations."""

    def __init__(self, ensemble: RewardEnsemble, dead_zone: float = 0.0) -> None:
        self.ensemble = ensemble.eval().requires_grad_(False)
        self.postprocessor = RewardPostprocessor(ensemble.reward_normalizer, dead_zone)
        self.raw_terminal_reward = ensemble.terminal_reward
        self._loaded_weights: Mapping[str, Tensor] | None = None

    def predict_raw_rewards(self, steps: CollectedSteps) -> Tensor:
        return self.ensemble(steps.rollout.next_observations, steps.rollout.actions)

    def relabel_rewards(self, steps: Transitions, stored_raw_rewards: Tensor) -> Tensor:
        return self.ensemble(steps.next_observations, steps.actions)

    def sync_weights(self, weights: Mapping[str, Tensor] | None) -> None:
        if distributed.broadcast_object(self.load_weights(weights)):
            distributed.broadcast_tensors(self.ensemble.state_dict().values())

    def load_weights(self, weights: Mapping[str, Tensor] | None) -> bool:
        """Load the ensemble's `weights` but keep the reward statistics. False if not new."""
        if weights is None or weights is self._loaded_weights:
            return False
        normalizer = self.ensemble.reward_normalizer
        statistics = {name: tensor.clone() for name, tensor in normalizer.state_dict().items()}
        self.ensemble.load_state_dict(weights)
        normalizer.load_state_dict(statistics)
        self._loaded_weights = weights
        return True

    def score_clips(self, clips: ClipBatch) -> Tensor:
        """Return the undiscounted training return of each of the B `clips`: [B]."""
        raw_rewards = self.ensemble(clips.next_observations, clips.actions)
        rewards, terminal_reward = self.postprocessor(raw_rewards, self.raw_terminal_reward)
        terminal_rewards = clips.expand_terminal_reward(terminal_reward)
        return compute_clip_returns(rewards[..., None], clips.mask, terminal_rewards)[:, 0]


class GroundTruthReward(RewardSource):
    """The true reward as an ensemble of one, so that it is scaled like the learned reward."""

    def __init__(self, config: RewardConfig, dead_zone: float, device: torch.device) -> None:
        """Create the postprocessor.

        Args:
            config: Gives the normalized standard deviation and the window of the statistics.
            dead_zone: Rewards within this many standard deviations of the median become zero.
            device: The device of the returned rewards.
        """
        normalizer = EnsembleRewardNormalizer(1, config.std, config.normalization_steps)
        self.postprocessor = RewardPostprocessor(normalizer.to(device), dead_zone)
        self.raw_terminal_reward = torch.zeros(1, device=device)

    def predict_raw_rewards(self, steps: CollectedSteps) -> Tensor:
        rewards = torch.from_numpy(check_finite_rewards(steps.true_rewards))
        return rewards.to(self.raw_terminal_reward.device)[..., None]

    def relabel_rewards(self, steps: Transitions, stored_raw_rewards: Tensor) -> Tensor:
        return stored_raw_rewards

    def sync_weights(self, weights: Mapping[str, Tensor] | None) -> None:
        """Do nothing: the true reward has no weights."""


def check_finite_rewards(true_rewards: Array) -> Array:
    """Return `true_rewards`, or raise `InputError` if any is not finite."""
    if not np.isfinite(true_rewards).all():
        raise InputError("the environment returned a reward that is NaN, infinite or None")
    return true_rewards
