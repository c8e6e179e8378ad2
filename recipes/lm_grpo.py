"""Teach a chat model to follow checkable instructions with GRPO, or optimize your own rewards."""

from pathlib import Path

from rlhf.launch import launch
from rlhf.lm import GRPOConfig, train_grpo

CONFIG = GRPOConfig(out=Path("runs/lm_grpo"))

if __name__ == "__main__":
    launch(train_grpo, CONFIG)
