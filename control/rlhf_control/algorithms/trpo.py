"""TRPO (Schulman et al. 2015): the best step within a bound on the policy's mean KL divergence.

Departures from the paper: the objective has an entropy bonus, which Christiano et al. 2017 add to
maintain exploration while the reward changes; and a first-order optimizer fits a critic for GAE.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, kl_divergence

from rlhf.runs.config import PositiveFloat, PositiveInt
from rlhf.runtime import distributed
from rlhf_control.algorithms.buffers import RolloutBatch
from rlhf_control.algorithms.config import OnPolicyConfig
from rlhf_control.algorithms.on_policy import OnPolicyAlgorithm
from rlhf_control.serialization import stored_as
from rlhf_data import InputError

LINE_SEARCH_STEPS, LINE_SEARCH_DECAY = 10, 0.8

type LinearOperator = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class TRPOConfig(OnPolicyConfig):
    algorithm: Literal["trpo"] = "trpo"
    max_kl: PositiveFloat = 0.01
    """The initial bound on the mean KL divergence of an update."""
    cg_steps: PositiveInt = 10
    """The iterations of conjugate gradient."""
    cg_damping: Annotated[PositiveFloat, stored_as("damping")] = 0.1
    """The multiple of the identity that is added to the Fisher matrix."""
    fisher_stride: PositiveInt = 4
    """The Fisher matrix is estimated from one step in this many."""

    def __post_init__(self) -> None:
        if self.shared_critic:
            raise InputError(
                "TRPO needs policy.shared_critic=false: critic updates would break its KL bound"
            )


def solve_conjugate_gradient(multiply: LinearOperator, b: Tensor, step_count: int) -> Tensor:
    """Return an approximate solution x [P] of `A x = b`, for a positive definite A.

    Args:
        multiply: Maps v [P] to `A v`.
        b: The right-hand side: [P].
        step_count: The maximum number of iterations.
    """
    x, residual, direction = torch.zeros_like(b), b.clone(), b.clone()
    error = residual @ residual
    tolerance = 1e-12 * error
    for _ in range(step_count):
        if error <= tolerance:
            break
        product = multiply(direction)
        step_size = error / (direction @ product)
        x += step_size * direction
        residual -= step_size * product
        error, previous_error = residual @ residual, error
        direction = residual + error / previous_error * direction
    return x


class TRPO(OnPolicyAlgorithm[TRPOConfig]):
    @property
    def optimized_module(self) -> nn.Module:
        return self.policy.critic

    @property
    def actor_parameters(self) -> list[nn.Parameter]:
        return list(self.policy.actor.parameters())

    def train_on_batch(
        self, batch: RolloutBatch, step_scale: float, entropy_coefficient: float
    ) -> dict[str, float]:
        metrics = self._update_actor(batch, step_scale * self.config.max_kl, entropy_coefficient)
        return metrics | {"value_loss": self._update_critic(batch)}

    def create_fisher_operator(self, batch: RolloutBatch) -> LinearOperator:
        """Return multiplication by the damped Fisher matrix (the KL's Hessian) on `batch`.

        The matrix is `J'J` for the Jacobian J of the Fisher coordinates, so no second derivative
        is needed. `J v` is the gradient of `v . J'u` with respect to u.
        """
        inputs = self.policy.observation_normalizer(batch.observations)
        coordinates = self.policy.actor.compute_fisher_coordinates(inputs)
        u = torch.zeros_like(coordinates, requires_grad=True)
        vjp = self._compute_flat_gradient(coordinates, u)

        def multiply_fisher(v: Tensor) -> Tensor:
            (jvp,) = torch.autograd.grad(vjp, u, v, retain_graph=True)
            local_product = batch.row_weight * self._compute_flat_gradient(coordinates, jvp)
            return distributed.all_reduce_sum(local_product) + self.config.cg_damping * v

        return multiply_fisher

    def _update_actor(
        self, batch: RolloutBatch, max_kl: float, entropy_coefficient: float
    ) -> dict[str, float]:
        def compute_objective(distribution: Distribution) -> Tensor:
            ratios = (distribution.log_prob(batch.actions) - batch.log_probs).exp()
            return batch.compute_partial_mean(
                ratios * batch.advantages + entropy_coefficient * distribution.entropy()
            )

        def compute_mean(values: Tensor) -> float:
            return distributed.all_reduce_sum(batch.compute_partial_mean(values)).item()

        actor, inputs = self.policy.actor, self.policy.observation_normalizer(batch.observations)
        old_distribution = actor(inputs)
        old_objective = compute_objective(old_distribution)
        gradient = distributed.all_reduce_sum(self._compute_flat_gradient(old_objective))
        subsample = next(batch.iter_minibatches(1, self.config.fisher_stride))
        fisher = self.create_fisher_operator(subsample)
        direction = solve_conjugate_gradient(fisher, gradient, self.config.cg_steps)
        full_step = direction * (2 * max_kl / (direction @ fisher(direction) + 1e-12)).sqrt()

        with torch.no_grad():
            old_parameters = torch.cat([parameter.flatten() for parameter in actor.parameters()])
            for index in range(LINE_SEARCH_STEPS):
                self._set_flat_parameters(old_parameters + LINE_SEARCH_DECAY**index * full_step)
                distribution = actor(inputs)
                kl = compute_mean(kl_divergence(old_distribution, distribution))
                gain = distributed.all_reduce_sum(compute_objective(distribution) - old_objective)
                if kl <= max_kl and gain > 0:
                    return {"entropy": compute_mean(distribution.entropy()), "kl": kl}
            self._set_flat_parameters(old_parameters)
            return {"entropy": compute_mean(old_distribution.entropy()), "kl": 0.0}

    def _compute_flat_gradient(self, output: Tensor, grad_output: Tensor | None = None) -> Tensor:
        create_graph = grad_output is not None and grad_output.requires_grad
        gradients = torch.autograd.grad(
            output, self.actor_parameters, grad_output, retain_graph=True, create_graph=create_graph
        )
        return torch.cat([gradient.flatten() for gradient in gradients])

    def _set_flat_parameters(self, flat: Tensor) -> None:
        parameters = self.actor_parameters
        chunks = flat.split([parameter.numel() for parameter in parameters])
        for parameter, chunk in zip(parameters, chunks, strict=True):
            parameter.copy_(chunk.view(parameter.shape))

    def _update_critic(self, batch: RolloutBatch) -> float:
        for minibatch in batch.iter_minibatches(self.config.epochs, self.config.minibatch_count):
            values = self.policy.critic(self.policy.observation_normalizer(minibatch.observations))
            loss = minibatch.compute_value_loss(values, self.config.value_scale)
            self.optimizer.zero_grad()
            loss.backward()
            distributed.all_reduce_gradients(self.policy.critic.parameters())
            self.optimizer.step()
        return distributed.all_reduce_sum(loss).item()
