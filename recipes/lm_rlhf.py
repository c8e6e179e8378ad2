"""Improve a language model in rounds of feedback from people, a judge or a function."""

from pathlib import Path

from rlhf.launch import launch
from rlhf.lm import RLHFConfig, train_rlhf

CONFIG = RLHFConfig(data=("trl-lib/ultrafeedback_binarized",), out=Path("runs/lm_rlhf"))

if __name__ == "__main__":
    launch(train_rlhf, CONFIG)
