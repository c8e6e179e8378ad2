"""Teach the Hopper to do backflips.

It is intended for --labeller human. By default, a scripted teacher provides the labels.
"""

from pathlib import Path

from rlhf.launch import launch
from rlhf_control import MujocoConfig, train

CONFIG = MujocoConfig(task="hopper-backflip", out=Path("runs/hopper_backflip"))

if __name__ == "__main__":
    launch(train, CONFIG)
