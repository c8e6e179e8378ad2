"""Learn one of eight MuJoCo tasks from comparisons of clips."""

from pathlib import Path

from rlhf.launch import launch
from rlhf_control import MujocoConfig, train

CONFIG = MujocoConfig(task="hopper", out=Path("runs/mujoco_task"))

if __name__ == "__main__":
    launch(train, CONFIG)
