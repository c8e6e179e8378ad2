"""PPO with the clipped objective (Schulman et al. 2017).

Departures from the paper, each of them a hyperparameter: the optimizer may be Muon, and the entropy
coefficient decays.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from torch import Tensor

from rlhf.rl.losses import compute_clipped_loss
from rlhf.runs.config import PositiveFloat
from rlhf_control.algorithms.buffers import RolloutBatch
from rlhf_control.algorithms.policy_gradient import PolicyGradient, PolicyGradientConfig
from rlhf_control.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class PPOConfig(PolicyGradientConfig):
    algorithm: Literal["ppo"] = "ppo"
    clip_range: Annotated[PositiveFloat, stored_as("clip")] = 0.2
    """The probability ratio is clipped to within this distance of 1."""


class PPO(PolicyGradient[PPOConfig]):
    def compute_policy_losses(self, log_probs: Tensor, batch: RolloutBatch) -> Tensor:
        clip_range = self.config.clip_range
        return compute_clipped_loss(log_probs, batch.log_probs, batch.advantages, clip_range)
