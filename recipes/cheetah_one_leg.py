"""Teach the Cheetah to move on one leg.

It is intended for --labeller human. By default, a scripted teacher provides the labels.
"""

from pathlib import Path

from rlhf.launch import launch
from rlhf_control import MujocoConfig, train

CONFIG = MujocoConfig(task="cheetah-one-leg", out=Path("runs/cheetah_one_leg"))

if __name__ == "__main__":
    launch(train, CONFIG)
