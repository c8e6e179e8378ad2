"""Have a language model compare responses, and write its soft labels as a preference file."""

from pathlib import Path

from rlhf.launch import launch
from rlhf.lm import LabelConfig, label_data

CONFIG = LabelConfig(data="trl-lib/ultrafeedback_binarized:test", out=Path("runs/rlaif_label"))

if __name__ == "__main__":
    launch(label_data, CONFIG)
