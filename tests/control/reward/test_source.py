import pytest
import torch

from rlhf_control.reward.returns import compute_clip_returns
from rlhf_control.reward.source import GroundTruthReward


def test_clip_returns_pad_with_each_members_terminal_reward():
    rewards = torch.tensor([[[1.0, 10], [2, 20], [4, 40]]])
    mask = torch.tensor([[True, False, False]])
    assert compute_clip_returns(rewards, mask, torch.tensor([-1.0, 3])).tolist() == [[-1, 16]]


@pytest.fixture
def reward(create_hyperparameters):
    """Before any update, its normalizer is the identity."""
    config = create_hyperparameters("mujoco", "trpo").reward
    return GroundTruthReward(config, dead_zone=0, device=torch.device("cpu"))


@pytest.mark.parametrize(
    ("terminal_reward", "expected"), [(-2, [1, 1 - 2 * 9]), (-12, [0.25, 0.25 - 3 * 9])]
)
def test_training_reward_adds_bounded_terminal_value(reward, terminal_reward, expected):
    reward.raw_terminal_reward += terminal_reward
    actual = reward.compute_training_rewards(torch.ones(2, 1), torch.tensor([False, True]), 0.9)
    assert actual.tolist() == pytest.approx(expected, rel=1e-4)


def test_terminal_reward_has_no_effect_before_any_termination(reward):
    reward.raw_terminal_reward += 100
    actual = reward.compute_training_rewards(torch.ones(1, 1), torch.tensor([False]), 0.9)
    assert actual.item() == pytest.approx(1, rel=1e-4)


def test_dead_zone_shrinks_rewards_toward_median(reward):
    reward.postprocessor.dead_zone = 0.5
    raw_rewards = torch.tensor([0.0, 0, 0, 0, 1, 11])[:, None]  # The standard deviation is 4.04.
    reward.postprocessor.update_statistics(raw_rewards)
    actual = reward.compute_training_rewards(raw_rewards, torch.zeros(6, dtype=torch.bool), 0.9)
    assert actual.tolist() == pytest.approx([0, 0, 0, 0, 0, 11 / 4.0415 - 0.5], rel=1e-4)
