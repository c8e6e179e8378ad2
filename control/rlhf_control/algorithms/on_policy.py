"""The base of the algorithms that train on each rollout once, with advantages from GAE."""

from abc import abstractmethod

from torch import Tensor

from rlhf_control.algorithms.base import Algorithm, interpolate_linearly
from rlhf_control.algorithms.buffers import Rollout, RolloutBatch, Transitions
from rlhf_control.algorithms.config import OnPolicyConfig
from rlhf_control.algorithms.policy import ActorCriticPolicy


class OnPolicyAlgorithm[Config: OnPolicyConfig](Algorithm[Config, ActorCriticPolicy]):
    policy_class = ActorCriticPolicy

    def train_on_rollout(
        self, rollout: Transitions, rewards: Tensor, progress: float
    ) -> dict[str, float]:
        assert isinstance(rollout, Rollout)
        config = self.config
        return self.train_on_batch(
            RolloutBatch.from_rollout(rollout, rewards, config),
            step_scale=self.advance_schedule(progress),
            entropy_coefficient=interpolate_linearly(
                config.entropy_coefficient, config.final_entropy_coefficient, progress
            ),
        )

    @abstractmethod
    def train_on_batch(
        self, batch: RolloutBatch, step_scale: float, entropy_coefficient: float
    ) -> dict[str, float]:
        """Update the policy, and return metrics.

        Args:
            batch: This rank's rows of the rollout, with their advantages and returns.
            step_scale: The scheduled multiplier of the learning rate, or of TRPO's KL bound.
            entropy_coefficient: The scheduled weight of the entropy bonus.
        """
