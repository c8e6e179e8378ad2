import torch

from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.state_dict import export_state_dict, import_state_dict
from rlhf_control.reward.ensemble import RewardEnsemble


def test_state_dict_round_trips_under_stored_keys(create_hyperparameters):
    config = create_hyperparameters("atari", "a2c", "reward.members=1").reward
    spec = EnvSpec(2, is_discrete=True, image_shapes=((1, 8, 8),))
    source, destination = RewardEnsemble(spec, config), RewardEnsemble(spec, config)
    state = export_state_dict(source)
    layers = "trunk.towers.0.0", "trunk.dense.0", "head"
    assert set(state) == {
        "after_end",
        *(f"normaliser.{name}" for name in ("count", "background", "mean", "variance")),
        *(f"scales.{name}" for name in ("count", "mean", "variance")),
        *(f"members.0.{layer}.{name}" for layer in layers for name in ("weight", "bias")),
    }
    import_state_dict(destination, state)
    torch.testing.assert_close(destination.state_dict(), source.state_dict(), atol=0, rtol=0)
