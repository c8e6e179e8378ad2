"""Short float32 jobs for `test_distributed.py`. Batches divide unevenly, or leave a rank empty."""

import json
import os
import random
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from mock_vllm import MockVLLM, serve_mock
from safetensors.torch import save_file

from rlhf import lm
from rlhf.runs.directory import RunDirectory
from rlhf.runtime import distributed
from rlhf_control.algorithms.buffers import Rollout, RolloutBatch
from rlhf_control.algorithms.registry import create_algorithm
from rlhf_control.envs.base import EnvSpec
from rlhf_control.hyperparameters import apply_overrides, parse_hyperparameters
from rlhf_control.presets import load_preset


def write_rankings(path):
    rng = random.Random(0)
    rows = [
        {
            "prompt": f"q{number}",
            "responses": [
                f"{index}" + "".join(rng.choices("+-", k=rng.randint(1, 9))) for index in range(3)
            ],
            "comparisons": [[0, 1, 1.0], [0, 2, rng.random()], [1, 2, 0.5]],
        }
        for number in range(13)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def train_language_models(model, root):
    data = root / "data.jsonl"
    if distributed.is_main_process():
        write_rankings(data)
    distributed.all_gather_object("written")
    common = {"model": model, "data": str(data), "held_out": 0.3, "learning_rate": 1e-3}
    offline = common | {"batch_size": 3, "epochs": 2}
    online = common | {"reward": str(root / "reward"), "max_new_tokens": 4}
    ppo = online | {"episodes": 11, "batch_size": 5, "minibatches": 2, "kl_target": 1}
    groups = online | {"episodes": 14, "batch_size": 6, "num_generations": 2, "beta": 0.1}
    lora = offline | {"batch_size": 1, "epochs": 1, "lora": True, "learning_rate": 1e-2}
    lm.train_reward_model(lm.RewardConfig(out=root / "reward", **offline))
    lm.train_reward_model(lm.RewardConfig(out=root / "reward-lora", **lora))
    lm.train_grpo(lm.GRPOConfig(out=root / "rloo", advantage="rloo", **groups))
    lm.label_data(lm.LabelConfig(out=root / "judge", model=model, data=str(data)))
    for suffix in "", "-fsdp":
        lm.train_sft(lm.SFTConfig(out=root / f"sft{suffix}", **offline))
        lm.train_dpo(lm.DPOConfig(out=root / f"dpo{suffix}", max_new_tokens=8, **offline))
        lm.train_ppo(lm.PPOConfig(out=root / f"ppo{suffix}", ptx_data=str(data), **ppo))
        lm.train_grpo(lm.GRPOConfig(out=root / f"grpo{suffix}", **groups))
        os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_CPU_RAM_EFFICIENT_LOADING="true")
    interrupt_and_resume(lm.RewardConfig(out=root / "reward-fsdp", **offline))
    with serve_mock(MockVLLM(model)) as url:  # Only the main process contacts its server.
        lm.train_grpo(lm.GRPOConfig(out=root / "grpo-vllm-fsdp", vllm_url=url, **groups))


def interrupt_and_resume(config):
    save_checkpoint = RunDirectory.save_checkpoint

    def save_and_interrupt(run, state):
        save_checkpoint(run, state)
        distributed.all_gather_object("saved")
        raise KeyboardInterrupt

    methods = {"save_checkpoint": save_and_interrupt, "is_checkpoint_due": lambda _: True}
    with patch.multiple(RunDirectory, **methods), suppress(KeyboardInterrupt):
        lm.train_reward_model(config)
    lm.train_reward_model(replace(config, resume=True))


def update_control_policy(name, root):
    """Apply one update from random transitions of five environments."""
    torch.manual_seed(0)
    preset = apply_overrides(load_preset("fast", ["mujoco"], name), {"policy.damping": 1.0})
    config = parse_hyperparameters(preset).policy
    algorithm = create_algorithm(EnvSpec(2, is_discrete=False, vector_size=3), config)
    observations, rewards = torch.randn(12, 5, 3), torch.randn(12, 5)
    dones = torch.rand(12, 5) < 0.2
    with torch.no_grad():
        distribution, values = algorithm.policy(observations.flatten(0, 1))
        actions = distribution.sample()
        actions, *outputs = [
            x.unflatten(0, (12, 5)) for x in (actions, distribution.log_prob(actions), values)
        ]
    columns = observations, observations, actions, dones, dones, *outputs, torch.randn(12, 5)
    local, rank = distributed.get_local_slice(5), distributed.get_rank()
    rollout = Rollout(*(column[:, local] for column in columns))
    batch = RolloutBatch.from_rollout(rollout, rewards[:, local], config)
    save_file(algorithm.policy.state_dict(), root / f"{name}-before-{rank}.safetensors")
    algorithm.train_on_batch(batch, step_scale=1, entropy_coefficient=0.01)
    save_file(algorithm.policy.state_dict(), root / f"{name}-after-{rank}.safetensors")


if __name__ == "__main__":
    torch.cpu.get_capabilities = dict
    output_directory = Path(sys.argv[2])
    output_directory.mkdir(exist_ok=True)
    train_language_models(sys.argv[1], output_directory)
    for algorithm_name in "a2c", "ppo", "trpo":
        update_control_policy(algorithm_name, output_directory)
