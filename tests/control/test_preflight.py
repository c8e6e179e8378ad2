import pytest

from rlhf_control import train
from rlhf_data import InputError


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("Target", {"env_kwargs": "[1]"}, "must be a JSON object"),
        ("Target", {"env_kwargs": '{"size": 1}'}, "unexpected keyword argument 'size'"),
        ("Target", {"device": "gpu"}, "give auto, cpu"),
        ("Target", {"init_policy": "missing"}, "does not exist"),
        ("Target", {"labeller": "missing.py:score"}, "cannot import"),
        ("NoRewardTarget", {}, "no reward"),
        ("NoRewardTarget", {"reward": "true"}, "no reward"),
        ("Missing", {}, "no function or class called Missing"),
        ("Target", {"labeller": "human", "lockstep": False}, "need to see the clips"),
        ("Target", {"labels": 0}, "already has labels"),
        ("Target", {"tune": ("policy.entropi=1",)}, "entropi"),
        ("Target", {"tune": ("train_time_limit_range=[1,2]",)}, "only for MuJoCo"),
    ],
)
def test_train_refuses_invalid_input_before_writing(create_toy_config, name, flags, message):
    config = create_toy_config(name, **flags)
    with pytest.raises(InputError, match=message):
        train(config)
    assert not config.out.exists()


def test_config_refuses_unknown_labeller(create_toy_config):
    with pytest.raises(InputError, match="'humann': give human, oracle"):
        create_toy_config("Target", labeller="humann")
