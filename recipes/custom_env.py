"""Learn from comparisons of clips in your own Gymnasium environment."""

from pathlib import Path

from rlhf.launch import launch
from rlhf_control import CustomConfig, train

CONFIG = CustomConfig(env="CartPole-v1", out=Path("runs/custom_env"))

if __name__ == "__main__":
    launch(train, CONFIG)
