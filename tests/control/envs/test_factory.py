import pytest

from rlhf_control import CustomConfig
from rlhf_control.envs.factory import EnvDefinition, make_env
from rlhf_control.preflight import find_render_error
from rlhf_data import InputError

FACTORIES = """
import gymnasium

def forward_kwargs(**kwargs):
    return gymnasium.make("Pendulum-v1", **kwargs)

def require_gravity(g):
    return gymnasium.make("Pendulum-v1", g=g)

def forward_to_strict_factory(**kwargs):
    return require_gravity(**kwargs)
"""


@pytest.fixture(autouse=True)
def write_factories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "envs.py").write_text(FACTORIES)


@pytest.mark.parametrize(
    ("name", "render_mode"),
    [
        ("Pendulum-v1", "rgb_array"),
        ("envs.py:forward_kwargs", "rgb_array"),
        ("envs.py:require_gravity", None),
        ("envs.py:forward_to_strict_factory", None),
    ],
)
def test_make_env_passes_kwargs_and_render_mode(name, render_mode):
    env = make_env(EnvDefinition(name, {"g": 2.0}), is_rendered=True).unwrapped
    assert (env.g, env.render_mode) == (2.0, render_mode)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("envs.py:require_gravity", {}, "missing a required argument: 'g'.*--env-kwargs"),
        ("Pendulum-v1", {"mass": 1}, "mass.*--env-kwargs"),
        ("Unregistered-v0", {}, "cannot create"),
    ],
)
def test_make_env_reports_invalid_definition(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        make_env(EnvDefinition(name, kwargs), is_rendered=False)


def test_env_kwargs_are_part_of_task_name():
    config = CustomConfig(env="./envs.py:require_gravity", env_kwargs='{"g": 2}', out="unused")
    assert config.create_task().name == 'custom/envs.py:require_gravity {"g": 2}'


def test_classic_control_environment_renders():
    assert find_render_error(CustomConfig(env="CartPole-v1", out="unused").create_task()) is None
