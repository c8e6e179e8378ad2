"""Rewards for responses: Python functions, reward models, classifiers and judges.

Importing this package and calling a Python function do not import torch.
"""

from rlhf.lm.rewards.interface import Reward, RewardBatch, RewardFunction
from rlhf.lm.rewards.loading import load_reward
from rlhf.lm.rewards.scoring import compute_rewards, rank_by_reward
from rlhf.lm.rewards.weighted import RewardOutput, WeightedRewards

__all__ = [
    "Reward",
    "RewardBatch",
    "RewardFunction",
    "RewardOutput",
    "WeightedRewards",
    "compute_rewards",
    "load_reward",
    "rank_by_reward",
]
