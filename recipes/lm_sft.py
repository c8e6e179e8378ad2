"""Fine-tune a language model on demonstrations, or on the winners of preference data."""

from pathlib import Path

from rlhf.launch import launch
from rlhf.lm import SFTConfig, train_sft

CONFIG = SFTConfig(data=("trl-lib/Capybara",), out=Path("runs/lm_sft"))

if __name__ == "__main__":
    launch(train_sft, CONFIG)
