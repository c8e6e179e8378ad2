"""A2C, the synchronous form of A3C (Mnih et al. 2016).

Departures from the paper, each of them a hyperparameter: advantages come from GAE and may be
normalized, the optimizer may be Muon, and the entropy coefficient decays.
"""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from rlhf_control.algorithms.buffers import RolloutBatch
from rlhf_control.algorithms.policy_gradient import PolicyGradient, PolicyGradientConfig


@dataclass(frozen=True, kw_only=True)
class A2CConfig(PolicyGradientConfig):
    algorithm: Literal["a2c"] = "a2c"


class A2C(PolicyGradient[A2CConfig]):
    def compute_policy_losses(self, log_probs: Tensor, batch: RolloutBatch) -> Tensor:
        return -log_probs * batch.advantages
