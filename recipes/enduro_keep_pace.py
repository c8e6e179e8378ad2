"""Teach Enduro's driver to keep pace with the other cars.

It is intended for --labeller human. By default, a scripted teacher provides the labels.
"""

from pathlib import Path

from rlhf.launch import launch
from rlhf_control import AtariConfig, train

CONFIG = AtariConfig(game="enduro-keep-pace", out=Path("runs/enduro_keep_pace"))

if __name__ == "__main__":
    launch(train, CONFIG)
