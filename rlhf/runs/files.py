"""The files of a run directory, and read-only access to them. It does not import torch."""

import json
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from rlhf_data import InputError

CONFIG, METRICS, SUMMARY = "config.json", "metrics.jsonl", "summary.json"
CHECKPOINT, INPUTS, LOCK = "checkpoint.safetensors", ".inputs.json", ".lock"

STEP_KEYS = "steps", "episodes", "step"
"""The first of these in a line of metrics is its training progress."""


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in the file `path`."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Return the complete lines of the JSON Lines file `path`, or none if it does not exist."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return [json.loads(line) for line in lines]
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Return the metrics that the run in `directory` has logged so far."""
    return read_json_lines(directory / METRICS)


def get_run_status(directory: Path) -> Literal["finished", "running", "stopped"]:
    """Return the status of the run in `directory`, from its summary and its lock."""
    if (directory / SUMMARY).exists():
        return "finished"
    try:
        with FileLock(directory / LOCK, timeout=0):
            return "stopped"
    except Timeout:
        return "running"
