"""Train a reward model on choices, ties, soft labels or rankings."""

from pathlib import Path

from rlhf.launch import launch
from rlhf.lm import RewardConfig, train_reward_model

CONFIG = RewardConfig(data=("trl-lib/ultrafeedback_binarized",), out=Path("runs/lm_reward"))

if __name__ == "__main__":
    launch(train_reward_model, CONFIG)
