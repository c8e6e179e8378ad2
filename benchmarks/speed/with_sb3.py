"""Stable-Baselines3 on the true reward, with 16 environments."""

import ale_py
import gymnasium
from harness import IS_CUDA, StepTimer, run_case
from sb3_contrib import TRPO
from stable_baselines3 import A2C
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize


def time_learning(timer: StepTimer, model: BaseAlgorithm, steps: int) -> None:
    timer.record(0)
    model.learn(steps)
    timer.record(model.num_timesteps)


def time_cheetah(timer: StepTimer, steps: int) -> None:
    """On the CPU, as SB3 advises for a policy without convolutions."""
    env = VecNormalize(make_vec_env("HalfCheetah-v5", 16))
    time_learning(timer, TRPO("MlpPolicy", env, n_steps=256, device="cpu"), steps)


def time_pong(timer: StepTimer, steps: int) -> None:
    """A GPU host has a core for each environment, so there each runs in its own process."""
    gymnasium.register_envs(ale_py)
    env = make_atari_env(
        "PongNoFrameskip-v4",
        16,
        vec_env_cls=SubprocVecEnv if IS_CUDA else DummyVecEnv,
        vec_env_kwargs={"start_method": "fork"} if IS_CUDA else None,
    )
    time_learning(timer, A2C("CnnPolicy", VecFrameStack(env, 4)), steps)
    env.close()


if __name__ == "__main__":
    run_case(time_cheetah, time_pong)
