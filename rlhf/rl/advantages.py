"""Advantage estimators. Shapes: T time steps, B prompts, G responses in a group."""

import torch
from torch import Tensor

GROUP_STD_EPSILON = 1e-4


def compute_gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    continues: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """`A_t = sum_l (gamma * lambda)^l * delta_{t+l}` (Schulman et al. 2016, eq. 16).

    `delta_t = r_t + gamma * next_values_t - values_t`. Every tensor is [T, ...].

    Args:
        rewards: The reward of each step.
        values: The value of the state before each step.
        next_values: The value of the state after it: zero at termination, and the critic's
            estimate at a time limit.
        continues: True where step t + 1 belongs to the same episode. The sum stops elsewhere.
        gamma: The discount factor.
        gae_lambda: The trace decay.
    """
    deltas = rewards + gamma * next_values - values
    decays = gamma * gae_lambda * continues.to(deltas.dtype)
    advantages = [deltas[-1]]
    for delta, decay in zip(deltas[:-1].flip(0), decays[:-1].flip(0), strict=True):
        advantages.append(torch.addcmul(delta, decay, advantages[-1]))
    return torch.stack(advantages[::-1])


def normalize_advantages(advantages: Tensor) -> Tensor:
    """Shift `advantages` to mean 0 and scale them to standard deviation 1. One value becomes 0."""
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)


def compute_grpo_advantages(rewards: Tensor) -> Tensor:
    """Return `(r - mean(r)) / std(r)` within each group of `rewards`: [B, G] -> [B, G].

    See Shao et al. 2024, section 4.1.2.
    """
    return _center_groups(rewards) / (rewards.std(1, keepdim=True) + GROUP_STD_EPSILON)


def compute_rloo_advantages(rewards: Tensor) -> Tensor:
    """Return each of `rewards` less the mean of its group's others: [B, G] -> [B, G].

    See Ahmadian et al. 2024.
    """
    group_size = rewards.shape[1]
    return _center_groups(rewards) * group_size / (group_size - 1)


def _center_groups(rewards: Tensor) -> Tensor:
    shifted = rewards - rewards[:, :1]  # So that equal rewards give exactly 0, without rounding.
    return shifted - shifted.mean(1, keepdim=True)
