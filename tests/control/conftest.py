from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from rlhf_control import CustomConfig
from rlhf_control.algorithms.collector import RolloutCollector
from rlhf_control.algorithms.registry import create_algorithm
from rlhf_control.envs.base import VectorEnvOptions
from rlhf_control.envs.factory import EnvDefinition
from rlhf_control.envs.gymnasium import GymnasiumEnv
from rlhf_control.hyperparameters import apply_overrides, parse_hyperparameters, parse_overrides
from rlhf_control.presets import load_preset
from rlhf_control.queries.buffer import TrajectoryBuffer

TOYS_PATH = Path(__file__).parents[1] / "toys.py"
SMALL_RUN = ("policy.rollout_steps=16", "queries.footage_steps=1024", "evaluation_episodes=16")


@pytest.fixture(autouse=True)
def use_one_thread(monkeypatch):
    """Test files run in parallel, and torch's idle threads spin when the cores are shared."""
    monkeypatch.setattr("rlhf_control.workers.policy.get_cpu_count", lambda: 1)


@pytest.fixture(scope="session")
def create_toy_config(tmp_path_factory):
    """Create the config of a short, reproducible run in a toy environment, in a new directory."""

    def create_config(name, tune=(), **flags):
        defaults = {"steps": 8000, "labels": 100, "lockstep": True}
        flags = {"out": tmp_path_factory.mktemp("control") / "run"} | defaults | flags
        env = name if ":" in name else f"{TOYS_PATH}:{name}"
        return CustomConfig(env=env, tune=SMALL_RUN + tune, **flags)

    return create_config


@pytest.fixture(scope="module")
def skip_plots():
    """Plotting takes longer than the rest of a very short run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlhf.runs.plots.plot_learning_curves", Mock())
        yield


@pytest.fixture(scope="session")
def create_hyperparameters():
    """Resolve a table of the `fast` preset with `--tune` arguments."""

    def resolve_table(table, algorithm, *tune):
        values = load_preset("fast", [table], algorithm)
        return parse_hyperparameters(apply_overrides(values, parse_overrides(tune)))

    return resolve_table


@pytest.fixture(scope="session")
def create_toy_env():
    def create_env(name, num_envs=8, **options):
        return GymnasiumEnv(
            EnvDefinition(f"{TOYS_PATH}:{name}"), VectorEnvOptions(num_envs, **options)
        )

    return create_env


@pytest.fixture(scope="session")
def create_learner(create_hyperparameters):
    """Create a seeded algorithm for `env`, and a collector of its rollouts."""

    def create_pair(env, *tune, algorithm="trpo", record_render_states=False):
        torch.manual_seed(0)
        table = "atari" if env.spec.image_shapes else "mujoco"
        learner = create_algorithm(env.spec, create_hyperparameters(table, algorithm, *tune).policy)
        return learner, RolloutCollector(env, learner.policy, record_render_states)

    return create_pair


@pytest.fixture(scope="session")
def collect_buffer(create_learner):
    """Collect a rendered rollout with an untrained policy. Return it and its buffer."""

    def collect_steps(env, step_count):
        _, collector = create_learner(env, algorithm="a2c", record_render_states=True)
        steps = collector.collect_rollout(step_count)
        raw_rewards = steps.rollout.values[..., None]
        buffer = TrajectoryBuffer.from_steps(steps, env.spec, raw_rewards, torch.zeros(1))
        return steps.rollout, buffer

    return collect_steps
