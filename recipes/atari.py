"""Learn an Atari game from comparisons of clips, with its score hidden."""

from pathlib import Path

from rlhf.launch import launch
from rlhf_control import AtariConfig, train

CONFIG = AtariConfig(game="beam_rider", out=Path("runs/atari"))

if __name__ == "__main__":
    launch(train, CONFIG)
