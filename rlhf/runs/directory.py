"""`RunDirectory`: a running job's lock, metrics, checkpoints and summary."""

import json
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from typing import Any, Self

from filelock import FileLock, Timeout

from rlhf.runs import migrations, reuse, saved_config
from rlhf.runs.config import RunConfig, to_json, validate_config
from rlhf.runs.files import (
    CHECKPOINT,
    CONFIG,
    INPUTS,
    LOCK,
    METRICS,
    SUMMARY,
    read_json,
)
from rlhf.runs.fingerprints import hash_value
from rlhf.runs.tracking import Tracker
from rlhf.runtime import distributed
from rlhf.runtime.interrupts import InterruptHandler
from rlhf_data import InputError
from rlhf_data.files import atomic_write

CHECKPOINT_SECONDS = 20
CHECKPOINT_OVERHEAD = 0.05
"""The maximum fraction of the run's time that is spent writing checkpoints."""
DISK_BYTES_PER_SECOND = 500e6
"""Assumed until a checkpoint has been timed."""


class RunDirectory:
    """Locks a run directory and handles SIGINT and SIGTERM within a `with` block.

    Construction checks the directory and writes nothing, so validate a job's inputs between
    construction and `with`. Every process constructs and enters it; only the main one writes.

    Attributes:
        config: The validated config, with `migrated_values` applied.
        migrated_values: The fields in which a legacy run's saved values replace the given ones.
        start_date: The date on which the run first started.
        is_legacy: Whether release 0.5.0 or earlier started the run.
    """

    def __init__(self, config: RunConfig) -> None:
        if (world_size := distributed.get_world_size()) > 1 and not config.data_parallel:
            raise InputError(f"this job runs in one process, and {world_size} were started")
        self.config: Any = validate_config(config)
        self.directory = self.config.out
        self.is_writer = distributed.is_main_process()
        self._tracker = Tracker(config.tracker) if config.tracker and self.is_writer else None
        self.migrated_values: dict[str, Any] = {}
        if config.resume:
            self.migrated_values = saved_config.check_resumed_config(self.config)
            self.config = replace(self.config, **self.migrated_values)
            self._metadata = saved_config.read_metadata(self.directory)
        else:
            if self.is_writer:
                reuse.check_directory_is_available(self.directory)
            today = distributed.broadcast_object(date.today().isoformat())
            self._metadata = saved_config.RunMetadata(date.fromisoformat(today))
        self.start_date = self._metadata.start_date
        self.is_legacy = self._metadata.legacy_config is not None
        self._start_time = time.monotonic()
        self._next_checkpoint_time = self._start_time + CHECKPOINT_SECONDS
        self._interrupts = InterruptHandler()
        self._is_config_saved = False
        self._pending_write: Future[None] | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._interrupts = stack.enter_context(InterruptHandler())
            if self.is_writer:
                self._open_for_writing(stack)
            name = distributed.broadcast_object(str(self.directory))
            if name != str(self.directory) or not (self.directory / CONFIG).exists():
                raise InputError(f"every process needs the same --out, on a shared disk: {name}")
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._exit_stack.__exit__(*exception_info)
        if not self.is_writer:  # A collective fails here once the main process has stopped.
            self._interrupts.raise_if_signaled()

    @property
    def seconds(self) -> float:
        """The elapsed time, including that recorded in the checkpoint that was loaded."""
        return time.monotonic() - self._start_time

    def log(self, **metrics: Any) -> None:
        """Append `metrics` and the elapsed time to metrics.jsonl as one line."""
        if not self.is_writer:
            return
        line = _replace_non_finite({"seconds": round(self.seconds, 2), **metrics})
        with (self.directory / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
        if self._tracker:
            self._tracker.log(line)

    def estimate_checkpoint_time(self, byte_count: int) -> None:
        """Delay the first checkpoint as `CHECKPOINT_OVERHEAD` requires for `byte_count` bytes."""
        delay = byte_count / DISK_BYTES_PER_SECOND / CHECKPOINT_OVERHEAD
        self._next_checkpoint_time = max(self._next_checkpoint_time, time.monotonic() + delay)

    def is_checkpoint_due(self) -> bool:
        """Return True on schedule, and after SIGINT or SIGTERM. Call it after every step."""
        if self._pending_write and self._pending_write.done():
            self._wait_for_checkpoint()  # It raises the error of a failed write.
        is_due = self._interrupts.poll() or time.monotonic() >= self._next_checkpoint_time
        if is_due:
            self._interrupts.suspend_timeout()
        return is_due

    def save_checkpoint(self, state: Mapping[str, Any]) -> None:
        """Save `state`, then raise KeyboardInterrupt if SIGINT or SIGTERM has been received.

        Args:
            state: Nested dictionaries, lists, numbers and tensors, for `load_checkpoint`.
        """
        self._interrupts.suspend_timeout()
        self._wait_for_checkpoint()
        self._write_checkpoint(self._create_checkpoint(state), time.monotonic())
        self._interrupts.restore_timeout()
        self._interrupts.raise_if_signaled()

    def start_checkpoint(self, state: Mapping[str, Any]) -> None:
        """Like `save_checkpoint`, but a thread writes a copy of `state` if it is large.

        Use it only where no later step depends on the checkpoint being on disk.
        """
        from rlhf.runs.snapshot import create_snapshot  # Deferred, because it imports torch.

        self._interrupts.suspend_timeout()
        self._wait_for_checkpoint()
        start_time = time.monotonic()
        will_continue = self.is_writer and self._interrupts.signal_number is None
        if not will_continue or (snapshot := create_snapshot(state)) is None:
            self.save_checkpoint(state)
            return
        self._next_checkpoint_time = math.inf  # The thread sets it when it has finished.
        executor, checkpoint = ThreadPoolExecutor(1), self._create_checkpoint(snapshot)
        self._pending_write = executor.submit(self._write_checkpoint, checkpoint, start_time)
        executor.shutdown(wait=False)
        self._interrupts.restore_timeout()
        self._interrupts.raise_if_signaled()

    def load_checkpoint(self) -> dict[str, Any] | None:
        """Return the last saved state, if any, and drop the metrics that were logged after it."""
        from rlhf.runs.checkpoint import load_state

        checkpoint: dict[str, Any] = {"state": None, "seconds": 0, "metrics_bytes": 0}
        if (self.directory / CHECKPOINT).exists():
            checkpoint = load_state(self.directory / CHECKPOINT)
        elif self.config.resume:
            print(f"{self.directory} has no checkpoint, so training starts from its first step.")
        self.add_elapsed_seconds(checkpoint["seconds"])
        if self.is_writer:
            with (self.directory / METRICS).open("ab") as file:
                file.truncate(min(checkpoint["metrics_bytes"], file.tell()))
        state: dict[str, Any] | None = checkpoint["state"]
        return state

    def finish(self, **results: Any) -> dict[str, Any]:
        """Write `results` to summary.json, delete the checkpoint, and return the summary."""
        summary = _replace_non_finite({**results, "seconds": round(self.seconds, 1)})
        if self.is_writer:
            self._wait_for_checkpoint()
            self._save_config()
            self.write_json(SUMMARY, summary)
            (self.directory / CHECKPOINT).unlink(missing_ok=True)
        return distributed.broadcast_object(summary)

    def load_summary(self) -> dict[str, Any] | None:
        """Return the summary if the run has finished, and None otherwise."""
        return read_json(self.directory / SUMMARY) if (self.directory / SUMMARY).exists() else None

    def add_elapsed_seconds(self, seconds: float) -> None:
        """Count `seconds` of earlier work in this run's time."""
        self._start_time -= seconds

    def delete_summary(self) -> None:
        """Mark the run as unfinished."""
        if self.is_writer:
            (self.directory / SUMMARY).unlink(missing_ok=True)

    def check_input_fingerprints(self, **inputs: Any) -> None:
        """Record a content hash of each input, and refuse one that differs from its record.

        Args:
            inputs: Values that `hash_value` accepts, under names for the error message.
        """
        path = self.directory / INPUTS
        saved = migrations.upgrade_inputs(read_json(path) if path.exists() else {})
        for name, value in inputs.items():
            digest = hash_value(value)
            if name not in saved["sha256"] and name in saved["legacy"]:
                is_unchanged = migrations.matches_fingerprint_v1(
                    name,
                    value,
                    saved["legacy"][name],
                    self._metadata.legacy_config or {},
                    to_json(self.config),
                )
            else:
                is_unchanged = saved["sha256"].get(name, digest) == digest
            if not is_unchanged:
                raise InputError(
                    f"the {name} changed since {self.directory} began: use a new --out"
                )
            saved["sha256"][name] = digest
        self.write_json(INPUTS, saved)

    def write_json(self, name: str, values: Any) -> None:
        """Atomically write `values` to the file `name` in the run directory."""
        if self.is_writer:
            with atomic_write(self.directory / name) as temporary_path:
                temporary_path.write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")

    def _create_checkpoint(self, state: Mapping[str, Any]) -> dict[str, Any]:
        path = self.directory / METRICS
        metrics_bytes = path.stat().st_size if path.exists() else 0
        return {"state": state, "seconds": self.seconds, "metrics_bytes": metrics_bytes}

    def _write_checkpoint(self, checkpoint: Mapping[str, Any], start_time: float) -> None:
        from rlhf.runs.checkpoint import save_state  # Deferred, because it imports torch.

        if self.is_writer:
            save_state(self.directory / CHECKPOINT, checkpoint)
            self._save_config()
        interval = max(CHECKPOINT_SECONDS, (time.monotonic() - start_time) / CHECKPOINT_OVERHEAD)
        self._next_checkpoint_time = start_time + interval

    def _wait_for_checkpoint(self) -> None:
        pending_write, self._pending_write = self._pending_write, None
        if pending_write:
            pending_write.result()

    def _save_config(self) -> None:
        """A resumed run saves its config only with progress, once its inputs have been verified."""
        if not self._is_config_saved:
            self.write_json(CONFIG, saved_config.serialize_config(self.config, self._metadata))
            self._is_config_saved = True

    def _open_for_writing(self, stack: ExitStack) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(self.directory / LOCK, timeout=0.2, thread_local=False))
        except Timeout:
            raise InputError(f"another process is running in {self.directory}") from None
        stack.callback(self._wait_for_checkpoint)  # It runs before the lock is released.
        for path in self.directory.glob(".partial-*"):  # Left by a killed atomic_write.
            path.unlink()
        if not self.config.resume:
            reuse.clear_unstarted_run(self.directory)
            self._save_config()
        if self.is_legacy:
            print(migrations.get_resume_notice(self.config.get_job_name(), self.directory))
        if self._tracker:
            self._tracker.start(self.directory)
            stack.callback(self._tracker.finish)


def _replace_non_finite(values: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity, so those become null."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }
