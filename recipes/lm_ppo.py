"""Optimize a language model with PPO, against a reward model, a classifier or a function."""

from pathlib import Path

from rlhf.launch import launch
from rlhf.lm import PPOConfig, train_ppo

CONFIG = PPOConfig(
    data=("trl-lib/ultrafeedback_binarized",), reward=("runs/lm_reward",), out=Path("runs/lm_ppo")
)

if __name__ == "__main__":
    launch(train_ppo, CONFIG)
