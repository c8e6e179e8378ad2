"""Deciding whether a new run may start in an existing directory."""

import shutil
from pathlib import Path

from rlhf.runs.files import CONFIG, INPUTS, LOCK, METRICS, STEP_KEYS, read_json, read_metrics
from rlhf_data import InputError, Store

STARTUP_ENTRIES = {
    CONFIG,
    INPUTS,
    "settings.json",
    "samples.jsonl",
    ".training_prompts.json",
    "tensorboard",
    "wandb",
}
"""What a job writes before its first step, and can write again."""


def check_directory_is_available(directory: Path) -> None:
    """Refuse `directory` unless it is new, empty, or holds a run that made no progress."""
    if directory.is_file():
        raise InputError(f"{directory} is a file: choose another --out")
    if _holds_run(directory):
        if not all(map(_is_disposable, directory.iterdir())):
            raise InputError(f"{directory} holds a run: add --resume, or choose another --out")
    elif any(not path.name.startswith(".") for path in directory.glob("*")):
        raise InputError(f"{directory} is not empty: choose another --out")


def clear_unstarted_run(directory: Path) -> None:
    """Delete the files of a run in `directory` that made no progress. The caller holds the lock."""
    check_directory_is_available(directory)
    if not _holds_run(directory):
        return
    for path in directory.iterdir():
        if path.name in (LOCK, CONFIG):  # The next config.json replaces this one atomically.
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _holds_run(directory: Path) -> bool:
    """A model directory has a config.json too."""
    return (directory / CONFIG).is_file() and "job" in read_json(directory / CONFIG)


def _is_disposable(path: Path) -> bool:
    if path.is_symlink():
        return False
    if path.name == METRICS:
        return not any(line.get(key) for line in read_metrics(path.parent) for key in STEP_KEYS)
    if path.name == "store":
        counts = Store(path).get_counts()
        return not (counts["labels"] or counts["skips"])
    if "journal" in path.name and path.is_file():
        return path.stat().st_size == 0
    return path.name in STARTUP_ENTRIES | {LOCK} or path.name.startswith(".partial-")
