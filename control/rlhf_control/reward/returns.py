"""The return of a clip."""

import torch
from torch import Tensor


def pad_rewards(rewards: Tensor, mask: Tensor, terminal_reward: Tensor | float) -> Tensor:
    """Return `rewards` [..., H, M] with `terminal_reward` where `mask` [..., H] is false."""
    return torch.where(mask[..., None], rewards, terminal_reward)


def compute_clip_returns(rewards: Tensor, mask: Tensor, terminal_reward: Tensor | float) -> Tensor:
    """Sum the rewards of each clip. Terminal states are absorbing, so padding has a reward too.

    Args:
        rewards: Each ensemble member's reward for each step: [..., H, M].
        mask: False for the steps that pad a clip after termination: [..., H].
        terminal_reward: The reward of a padding step, broadcastable to `rewards`.

    Returns:
        Undiscounted returns: [..., M].
    """
    return pad_rewards(rewards, mask, terminal_reward).sum(-2)
