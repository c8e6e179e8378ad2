"""Atomic file writes: a crash leaves the old version or the new one, never a partial file."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _get_temporary_path(path)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def atomic_directory(directory: Path) -> Iterator[Path]:
    """Yield a new directory, which becomes `directory` if the block succeeds.

    `directory` must be missing or empty.
    """
    directory = directory.resolve()
    temporary_directory = _get_temporary_path(directory)
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
        temporary_directory.replace(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _get_temporary_path(path: Path) -> Path:
    return path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
