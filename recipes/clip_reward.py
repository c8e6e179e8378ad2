"""Train a reward model on a store of labelled clips, with no simulator."""

from pathlib import Path

from rlhf.launch import launch
from rlhf_control import ClipRewardConfig, train_clip_reward

CONFIG = ClipRewardConfig(out=Path("runs/clip_reward"))

if __name__ == "__main__":
    launch(train_clip_reward, CONFIG)
