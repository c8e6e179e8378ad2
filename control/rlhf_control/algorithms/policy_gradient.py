"""First-order policy gradient methods, which differ only in their policy loss."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlhf.runs.config import NonNegativeFloat, PositiveFloat
from rlhf.runtime import distributed
from rlhf_control.algorithms.buffers import RolloutBatch
from rlhf_control.algorithms.config import OnPolicyConfig
from rlhf_control.algorithms.on_policy import OnPolicyAlgorithm
from rlhf_control.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig(OnPolicyConfig):
    value_coefficient: Annotated[NonNegativeFloat, stored_as("value_weight")] = 0.5
    """The coefficient of the value loss."""
    max_grad_norm: PositiveFloat = 0.5
    """The gradient is clipped to this norm."""


class PolicyGradient[Config: PolicyGradientConfig](OnPolicyAlgorithm[Config]):
    """Minimizes the sum of a policy loss, a value loss and a negative entropy bonus."""

    @abstractmethod
    def compute_policy_losses(self, log_probs: Tensor, batch: RolloutBatch) -> Tensor:
        """Return the losses [B] of `batch`, given the current `log_probs` [B] of its actions."""

    def train_on_batch(
        self, batch: RolloutBatch, step_scale: float, entropy_coefficient: float
    ) -> dict[str, float]:
        config = self.config
        for group in self.optimizer.param_groups:
            group["lr"] = step_scale * config.learning_rate
        for minibatch in batch.iter_minibatches(config.epochs, config.minibatch_count):
            distribution, values = self.policy(minibatch.observations)
            entropy = minibatch.compute_partial_mean(distribution.entropy())
            value_loss = minibatch.compute_value_loss(values, config.value_scale)
            losses = self.compute_policy_losses(distribution.log_prob(minibatch.actions), minibatch)
            loss = (
                minibatch.compute_partial_mean(losses)
                + config.value_coefficient * value_loss
                - entropy_coefficient * entropy
            )
            self.optimizer.zero_grad()
            loss.backward()
            distributed.all_reduce_gradients(self.policy.parameters())
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), config.max_grad_norm)
            self.optimizer.step()
        metrics = distributed.all_reduce_sum(torch.stack([entropy, value_loss])).tolist()
        return dict(zip(("entropy", "value_loss"), metrics, strict=True))
