"""Forwarding a run's metrics to TensorBoard or Weights & Biases, through Accelerate's trackers."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlhf.runs.files import STEP_KEYS
from rlhf_data import InputError


class Tracker:
    """An experiment tracker. `package` is "tensorboard" or "wandb", and must be installed."""

    def __init__(self, package: str) -> None:
        if find_spec(package) is None:
            raise InputError(f"--tracker {package} needs that package: pip install {package}")
        self.package = package

    def start(self, directory: Path) -> None:
        """Start a session whose files go in the run's `directory`."""
        from accelerate import PartialState, tracking

        PartialState()
        self.backend: Any
        if self.package == "wandb":
            self.backend = tracking.WandBTracker("rlhf", name=directory.name, dir=directory)
        else:
            self.backend = tracking.TensorBoardTracker("tensorboard", directory)
        self.backend.start()

    def log(self, metrics: dict[str, Any]) -> None:
        """Send the values of `metrics` that are not None."""
        step = next((metrics[key] for key in STEP_KEYS if key in metrics), None)
        values = {name: value for name, value in metrics.items() if value is not None}
        self.backend.log(values, step=step)

    def finish(self) -> None:
        self.backend.finish()
