import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from rlhf_control.envs.base import VectorEnvOptions
from rlhf_control.envs.mujoco.behaviors import BEHAVIORS, FULL_ROTATION
from rlhf_control.envs.mujoco.env import MujocoEnv
from rlhf_control.envs.mujoco.tasks import TASKS
from rlhf_data import InputError

GYMNASIUM_IDS = {
    "hopper": "Hopper-v5",
    "walker": "Walker2d-v5",
    "cheetah": "HalfCheetah-v5",
    "swimmer": "Swimmer-v5",
    "ant": "Ant-v5",
    "reacher": "Reacher-v5",
    "pendulum": "InvertedPendulum-v5",
    "double-pendulum": "InvertedDoublePendulum-v5",
}
RENDER_THEN_OPTIMIZE = """
import numpy, torch
from rlhf_control import CustomConfig, MujocoConfig
from rlhf_control.preflight import find_render_error
print(find_render_error({}.create_task()))
torch.optim.Adam([torch.zeros(1)])
"""


@pytest.mark.parametrize("name", TASKS)
def test_mujoco_env_matches_gymnasium(name):
    kwargs = {"include_cfrc_ext_in_observation": False} if name == "ant" else {}
    reference = gymnasium.make(GYMNASIUM_IDS[name], **kwargs).unwrapped
    env, rng = MujocoEnv(TASKS[name], VectorEnvOptions(2)), np.random.default_rng(0)
    reference.reset(seed=0), env.reset()
    reference.set_state(env.sim.qpos[1], env.sim.qvel[1])
    for _ in range(24):
        actions = env.spec.sample_actions(2, rng)
        result, ground_truth = env.step(actions)
        observation, _, _, _, info = reference.step(actions[1] * reference.action_space.high)
        np.testing.assert_allclose(result.next_observations[1], observation, rtol=1e-4, atol=1e-4)
        assert not result.terminated.any()
    if name in ("cheetah", "swimmer", "reacher"):
        expected = info.get("x_velocity", info.get("reward_dist"))
        assert ground_truth.rewards[1] == pytest.approx(expected, 1e-4)


def test_mujoco_env_excludes_staggered_episodes_from_metrics():
    env = MujocoEnv(TASKS["pendulum"], VectorEnvOptions(5, is_training=True))
    env.reset()
    results, truths = zip(*(env.step(np.zeros((5, 1))) for _ in range(30)), strict=True)
    assert [step for step, result in enumerate(results) if result.truncated[4]] == [4, 29]
    assert [step for step, truth in enumerate(truths) if truth.episode_ended[4]] == [29]
    assert sum(truth.episode_metrics["true_return"][4] for truth in truths[:5]) == 0


def test_mujoco_env_spreads_time_limits_over_range():
    env = MujocoEnv(TASKS["cheetah"], VectorEnvOptions(64, time_limit_range=(40, 200)))
    env.reset()
    assert env.time_limits[:2].tolist() == [1000, 1000]
    assert env.time_limits[2:].min() == 40 and 180 < env.time_limits[2:].max() <= 200


def test_mujoco_env_raises_on_divergence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log file.
    env = MujocoEnv(TASKS["hopper"], VectorEnvOptions(2))
    env.reset()
    env.sim.qvel[0] = 1e12
    with pytest.raises(InputError, match="diverged"):
        env.step(np.zeros((2, 3)))


@pytest.mark.parametrize(("height", "expected"), [(2.0, 1), (0.1, 0)])
def test_backflip_counter_rejects_floor_contact(height, expected):
    env, flip_count = MujocoEnv(BEHAVIORS["hopper-backflip"], VectorEnvOptions(1)), 0
    for z, rotations in [(1.2, 0), (height, 0.5), (2.0, 1), (1.2, 1), (1.2, 1)]:
        env.sim.qpos[0, 1:3] = z, -rotations * FULL_ROTATION
        env.sim.forward()
        flip_count += env.metric_function(np.zeros(1), np.zeros(1, bool))["landed_flips"][0]
    assert flip_count == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", ["MujocoConfig(task='reacher', out='')", "CustomConfig(env='Reacher-v5', out='')"]
)
def test_new_process_can_render_then_create_optimizer(config):
    command = [sys.executable, "-c", RENDER_THEN_OPTIMIZE.format(config)]
    assert subprocess.check_output(command, text=True) == "None\n"
