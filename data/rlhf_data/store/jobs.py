"""The status of the job that uses a store.

A killed job cannot announce that it has stopped. A process therefore holds a file lock while its
announced state is active, and readers report "stopped" if no process holds the lock.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import BaseFileLock, FileLock, Timeout

type JobState = Literal["running", "paused", "finished", "stopped"]

ACTIVE_STATES = ("running", "paused")
LOCK_FILE = ".job.lock"
PROBE_TIMEOUT_SECONDS, ACQUIRE_TIMEOUT_SECONDS = 0.005, 0.5

_held_locks: dict[Path, BaseFileLock] = {}
"""Module-level, so that a lock outlives the `Store` object that acquired it."""
_mutex = threading.Lock()


@dataclass(frozen=True)
class JobStatus:
    """The status that the job which uses a store last published for its raters."""

    state: JobState
    budget: int | None
    note: str
    time: float

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES


def acquire_job_lock(store_directory: Path) -> None:
    """Mark this process as the live job of `store_directory`, unless another job holds the lock."""
    path = (store_directory / LOCK_FILE).resolve()
    with _mutex, suppress(Timeout):
        if path not in _held_locks:
            lock = FileLock(path, thread_local=False)
            lock.acquire(timeout=ACQUIRE_TIMEOUT_SECONDS)
            _held_locks[path] = lock


def release_job_lock(store_directory: Path) -> None:
    """Release the job lock of `store_directory`, if this process holds it."""
    with _mutex:
        if lock := _held_locks.pop((store_directory / LOCK_FILE).resolve(), None):
            lock.release()


def is_job_alive(store_directory: Path) -> bool:
    """Return whether any process holds the job lock of `store_directory`."""
    path = (store_directory / LOCK_FILE).resolve()
    with _mutex:
        if path in _held_locks:
            return True
        if not path.exists():
            return False
        try:  # The retries outlast another process's probe.
            with FileLock(path).acquire(timeout=PROBE_TIMEOUT_SECONDS, poll_interval=0.002):
                return False
        except Timeout:
            return True
        except OSError:  # A read-only copy of a store has no job.
            return False
