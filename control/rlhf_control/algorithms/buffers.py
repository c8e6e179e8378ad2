"""The data that algorithms train on. None of it contains the true reward."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rlhf.rl.advantages import compute_gae, normalize_advantages
from rlhf.runtime import distributed
from rlhf_control.algorithms.config import OnPolicyConfig


@dataclass(frozen=True)
class Transitions:
    observations: Tensor  # [T, N, O] the input of each action
    next_observations: Tensor  # [T, N, O] the result of each action, before any reset
    actions: Tensor  # [T, N, ...]
    terminated: Tensor  # [T, N]
    truncated: Tensor  # [T, N]


TRANSITION_FIELDS = tuple(field.name for field in fields(Transitions))


@dataclass(frozen=True)
class Rollout(Transitions):
    """Consecutive steps, with the outputs of the policy that took them."""

    log_probs: Tensor  # [T, N]
    values: Tensor  # [T, N]
    next_values: Tensor  # [T, N] of `next_observations`, and zero after termination


@dataclass(frozen=True)
class RolloutBatch:
    """This rank's rows of a batch that is distributed over all ranks."""

    global_size: int
    row_weight: float
    """`1 / global_size`, or 0 for the dummy row of a rank that has no rows."""
    global_indices: Tensor  # [B] each row's index in the whole rollout
    observations: Tensor  # [B, O]
    actions: Tensor  # [B, ...]
    log_probs: Tensor  # [B]
    advantages: Tensor  # [B]
    returns: Tensor  # [B]

    @classmethod
    def from_rollout(cls, rollout: Rollout, rewards: Tensor, config: OnPolicyConfig) -> Self:
        """Estimate advantages, and flatten the rollout. Every rank must call this.

        Args:
            rollout: This rank's steps.
            rewards: Their training rewards: [T, N].
            config: Gives GAE's parameters, and whether to normalize advantages over all ranks.
        """
        continues = ~(rollout.terminated | rollout.truncated)
        advantages = compute_gae(
            rewards, rollout.values, rollout.next_values, continues, config.gamma, config.gae_lambda
        )
        returns = advantages + rollout.values
        global_advantages = distributed.all_gather_tensor(advantages, dim=1)
        local_envs = distributed.get_local_slice(global_advantages.shape[1])
        if config.normalize_advantages:
            advantages = normalize_advantages(global_advantages)[:, local_envs]
        size = global_advantages.numel()
        indices = torch.arange(size, device=rewards.device).view_as(global_advantages)
        columns = (
            indices[:, local_envs],
            rollout.observations,
            rollout.actions,
            rollout.log_probs,
            advantages,
            returns,
        )
        return cls(size, 1 / size, *(column.flatten(0, 1) for column in columns))

    def compute_partial_mean(self, values: Tensor) -> Tensor:
        """Return this rank's term of the global mean of `values` [B]. The terms sum to the mean."""
        return values.sum() * self.row_weight

    def compute_value_loss(self, values: Tensor, value_scale: float) -> Tensor:
        """Return this rank's term of the mean squared error of `values` [B] over `value_scale`."""
        return mse_loss(values, self.returns, reduction="sum") * (self.row_weight / value_scale**2)

    def iter_minibatches(self, epochs: int, minibatch_count: int) -> Iterator[RolloutBatch]:
        """Yield `minibatch_count` random minibatches in each of `epochs` passes.

        The partition of the global batch is the same on every rank.
        """
        if epochs == minibatch_count == 1:
            yield self
            return
        columns = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        for _ in range(epochs):
            permutation = torch.randperm(self.global_size, device=self.global_indices.device)
            distributed.broadcast_tensors([permutation])
            assignments = permutation[self.global_indices] % minibatch_count
            for index in range(min(minibatch_count, self.global_size)):
                rows = (assignments == index).nonzero().squeeze(1)
                size = len(range(index, self.global_size, minibatch_count))
                row_weight = 1 / size
                if not len(rows):  # torch's distributions cannot be empty.
                    rows, row_weight = rows.new_zeros(1), 0
                selected = {name: column.index_select(0, rows) for name, column in columns.items()}
                yield RolloutBatch(size, row_weight, **selected)
