import os
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
import toys

from rlhf_control.envs import process_count
from rlhf_control.envs.base import VectorEnvOptions
from rlhf_control.envs.factory import EnvDefinition
from rlhf_control.envs.gymnasium import GymnasiumEnv
from rlhf_control.envs.process_count import GymnasiumEnvFactory
from rlhf_control.envs.subprocesses import SubprocessEnv
from rlhf_data import InputError

pytestmark = pytest.mark.slow


def assert_same_steps(definition, options, step_count):
    rng = np.random.default_rng(0)
    with (
        closing(GymnasiumEnv(definition, options)) as expected,
        closing(SubprocessEnv(definition, options, process_count=2)) as actual,
    ):
        np.testing.assert_equal(actual.reset(), expected.reset())
        for _ in range(step_count):
            actions = expected.spec.sample_actions(options.num_envs, rng)
            steps = [list(map(asdict, env.step(actions))) for env in (actual, expected)]
            np.testing.assert_equal(*steps)
        if options.num_rendered_envs:
            np.testing.assert_equal(actual.get_render_states(), expected.get_render_states())
    assert [process.process.returncode for process in actual.processes] == [0]
    return actual


def test_subprocess_env_equals_sequential_env():
    definition = EnvDefinition(f"{toys.__file__}:RenderedTarget", horizon=12)
    options = VectorEnvOptions(5, seed=3, num_rendered_envs=3, stagger_episodes=True)
    assert assert_same_steps(definition, options, 30).groups == [range(3), range(3, 5)]


@pytest.mark.skipif(not find_spec("dm_control"), reason="dm-control is optional")
def test_control_suite_task_steps_in_subprocess():
    definition = EnvDefinition("dm_control/walker-walk-v0")
    env = assert_same_steps(definition, VectorEnvOptions(2), 3)
    assert (env.spec.vector_size, env.spec.action_size, env.fps) == (24, 6, 40)


def test_subprocess_env_reports_errors_of_subprocess():
    definition = EnvDefinition(f"{toys.__file__}:Target")
    with closing(SubprocessEnv(definition, VectorEnvOptions(2), 2)) as env:
        env.reset()
        with pytest.raises(RuntimeError, match=r"(?s)toys\.py.*AssertionError"):
            env.step(np.array([[0], [np.nan]]))
        env.processes[0].process.kill()
        with pytest.raises(InputError, match="exited with status -9"):
            env.reset()


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [({}, 2), ({"info": lambda: {"generator": (index for index in range(1))}}, 1)],
)
def test_factory_uses_subprocesses_for_slow_serializable_env(monkeypatch, kwargs, expected):
    """Only this process has registered the id."""
    monkeypatch.setattr(process_count, "get_cpu_count", lambda: 2)
    registration = gymnasium.envs.registration.EnvSpec("Slow-v0", "toys:SlowTarget")
    monkeypatch.setitem(gymnasium.registry, "Slow-v0", registration)
    factory = GymnasiumEnvFactory(EnvDefinition("Slow-v0", kwargs), process_count=None)
    assert factory._select_process_count() == expected


def test_subprocess_ends_when_parent_is_killed_during_step():
    script = """
import numpy as np
from rlhf_control.envs.subprocesses import *
env = SubprocessEnv(EnvDefinition("toys:BlockingTarget"), VectorEnvOptions(2), 2)
env.reset()
env.step(np.zeros((2, 1)))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as parent:
        try:
            assert [parent.stdout.readline() for _ in range(2)] == [b"blocked\n"] * 2
        finally:
            parent.kill()
        assert parent.stdout.read() == b""  # The end of this pipe means that the child has exited.
