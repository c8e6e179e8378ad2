"""sb3-contrib's TRPO on a stock Gymnasium task: prints one JSON line with its final return.

The settings are RL Zoo's for MuJoCo, with the 2,048 steps of a batch spread over 16 environments.

    python benchmarks/peer_trpo.py Hopper-v5 --seed 0
"""

import json
import time

import torch
import tyro
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize


def main(env: str, /, seed: int = 0, steps: int = 1_000_000) -> None:
    torch.set_num_threads(1)
    start_time = time.perf_counter()
    envs = VecNormalize(make_vec_env(env, n_envs=16, seed=seed))
    model = TRPO("MlpPolicy", envs, n_steps=128, cg_max_steps=25, n_critic_updates=20, seed=seed)
    model.learn(steps)
    envs.training = False
    mean_return, _ = evaluate_policy(model, envs, n_eval_episodes=16)
    print(
        json.dumps(
            {
                "steps": steps,
                "true_return": mean_return,
                "seconds": time.perf_counter() - start_time,
            }
        )
    )


if __name__ == "__main__":
    tyro.cli(main)
