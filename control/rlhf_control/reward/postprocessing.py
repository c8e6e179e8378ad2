"""Conversion of the ensemble's raw outputs into the reward that a policy trains on."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn.functional import softshrink

from rlhf.reward.ensemble import EnsembleRewardNormalizer

MAX_TERMINAL_REWARD = 3.0
"""In standard deviations of the reward."""


@dataclass
class RewardPostprocessor:
    """Normalizes and averages the members, applies the dead zone and bounds the terminal reward."""

    normalizer: EnsembleRewardNormalizer
    dead_zone: float = 0.0
    """Rewards within this many standard deviations of `median` become zero."""
    median: float = 0.0
    """The median of the normalized rewards of the last rollout."""
    has_terminated: bool = False
    """Whether any episode has terminated. Until then, the terminal reward has no effect."""

    def update_statistics(self, raw_rewards: Tensor) -> None:
        """Add a rollout's `raw_rewards` [..., M] to the statistics."""
        self.normalizer.update(raw_rewards)
        if self.dead_zone:
            self.median = self.normalizer(raw_rewards).median().item()

    def __call__(self, raw_rewards: Tensor, raw_terminal_reward: Tensor) -> tuple[Tensor, Tensor]:
        """Map `raw_rewards` [..., M] and `raw_terminal_reward` [M] to shapes [...] and []."""
        std = self.normalizer.std
        rewards = self.normalizer(raw_rewards)
        terminal_reward = self.normalizer(raw_terminal_reward)
        if self.dead_zone:
            rewards = softshrink(rewards - self.median, self.dead_zone * std)
            terminal_reward = softshrink(terminal_reward - self.median, self.dead_zone * std)
        if self.has_terminated:  # A constant reward has no variance, so this must set the scale.
            divisor = (terminal_reward.abs() / (MAX_TERMINAL_REWARD * std)).clamp(min=1)
            rewards, terminal_reward = rewards / divisor, terminal_reward / divisor
        return rewards, terminal_reward

    def state_dict(self) -> dict[str, Any]:
        """Return the state other than that of `normalizer`."""
        return {
            "dead_zone": self.dead_zone,
            "median": self.median,
            "has_terminated": self.has_terminated,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state`, a result of `state_dict`. `normalizer` is restored separately."""
        self.dead_zone, self.median = state["dead_zone"], state["median"]
        self.has_terminated = state["has_terminated"]
