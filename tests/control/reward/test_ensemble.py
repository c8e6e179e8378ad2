import pytest
import torch

from rlhf_control.envs.base import EnvSpec
from rlhf_control.reward.ensemble import RewardEnsemble


@pytest.mark.slow
def test_atari_reward_ensemble_learns_static_position(create_hyperparameters):
    torch.manual_seed(0)
    spec = EnvSpec(2, is_discrete=True, image_shapes=((4, 84, 84),), frame_stack=4)
    config = create_hyperparameters("atari", "a2c", "reward.members=1").reward
    ensemble, screens = RewardEnsemble(spec, config), torch.zeros(16, 4, 84, 84, dtype=torch.uint8)
    for index, screen in enumerate(screens):
        screen[:, 4 * index : 4 * index + 8, 70:73] = 100
    optimizer = torch.optim.Adam(ensemble.parameters(), config.learning_rate)
    targets = torch.linspace(-1, 1, 16)
    for _ in range(100):
        loss = (ensemble(screens.flatten(1), None)[:, 0] - targets).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.05 * targets.var()
