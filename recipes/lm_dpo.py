"""Fine-tune a language model directly on preferences, with DPO."""

from pathlib import Path

from rlhf.launch import launch
from rlhf.lm import DPOConfig, train_dpo

CONFIG = DPOConfig(data=("trl-lib/ultrafeedback_binarized",), out=Path("runs/lm_dpo"))

if __name__ == "__main__":
    launch(train_dpo, CONFIG)
