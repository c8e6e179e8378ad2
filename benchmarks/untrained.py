"""The scores of untrained policies, which are the 0% of docs/results.md.

    python benchmarks/untrained.py > benchmarks/results/untrained.json

Three randomly initialized policies are evaluated as a finished run's is, and their episodes pooled.
"""

import json
from contextlib import closing

import torch
from experiments import GAMES, SEEDS, TASKS

from rlhf_control import tasks
from rlhf_control.algorithms.policy import ActorCriticPolicy
from rlhf_control.envs.base import VectorEnvOptions
from rlhf_control.evaluation import compute_metric_means, evaluate_policy
from rlhf_control.hyperparameters import parse_hyperparameters

EPISODES_PER_SEED = 4


def evaluate_untrained_policies(task: tasks.TaskSpec) -> dict[str, float]:
    episodes = []
    for seed in SEEDS:
        torch.manual_seed(seed)
        with closing(task.create_env(VectorEnvOptions(EPISODES_PER_SEED, seed))) as env:
            policy = ActorCriticPolicy(env.spec, parse_hyperparameters(task.preset).policy)
            episodes += evaluate_policy(policy, env).episodes
    return compute_metric_means(episodes)


if __name__ == "__main__":
    mujoco_names = *TASKS, "hopper-backflip", "cheetah-one-leg"
    specs = {name: tasks.create_mujoco_task(name, "fast", "trpo") for name in mujoco_names}
    atari_names = *GAMES, tasks.ENDURO_KEEP_PACE
    specs |= {name: tasks.create_atari_task(name, (), "fast", "a2c") for name in atari_names}
    scores = {name: evaluate_untrained_policies(task) for name, task in specs.items()}
    print(json.dumps(scores, indent=1))
