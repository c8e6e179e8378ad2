"""Learn to win at Pong from comparisons of clips, without ever seeing the score."""

from pathlib import Path

from rlhf.launch import launch
from rlhf_control import AtariConfig, train

CONFIG = AtariConfig(game="pong", out=Path("runs/atari_pong"))

if __name__ == "__main__":
    launch(train, CONFIG)
