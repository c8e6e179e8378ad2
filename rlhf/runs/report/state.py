"""A run's state and latest metrics, as `rlhf status` and the report both display them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from rlhf.runs.files import get_run_status
from rlhf.runs.paths import relocate_value
from rlhf.runs.saved_config import read_config, read_metadata
from rlhf_data import Store
from rlhf_data.store import DATABASE

type RunState = Literal["running", "paused", "finished", "stopped"]


def find_store(run_directory: Path) -> Store | None:
    """Return the store that the run in `run_directory` uses, if it has one."""
    store_directory = run_directory / "store"
    if value := read_config(run_directory).get("store"):
        saved_path = read_metadata(run_directory).saved_paths.get(value)
        store_directory = Path(relocate_value(value, saved_path, run_directory))
    return Store(store_directory) if (store_directory / DATABASE).is_file() else None


def get_run_state(run_directory: Path) -> RunState:
    """Return the status of `run_directory`, or "paused" if its live job has announced a pause."""
    status = get_run_status(run_directory)
    store = find_store(run_directory) if status == "running" else None
    job = store.get_job_status() if store else None
    return "paused" if job and job.state == "paused" else status


def get_latest_metrics(metrics: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return each metric's last value in `metrics`. Training and evaluation log separate lines."""
    return {name: value for row in metrics for name, value in row.items()}
