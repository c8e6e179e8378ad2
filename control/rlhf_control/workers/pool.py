"""Running workers concurrently or in lockstep.

Workers are threads: emulators, physics and torch all release the GIL, and a killed run leaves no
child process.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Protocol, Self

IDLE_SECONDS, POLL_SECONDS = 0.01, 0.25


class Worker(Protocol):
    def step(self) -> bool:
        """Do one short unit of work. Return False if none is available."""


class WorkerPool:
    """Steps workers until a condition holds.

    Args:
        workers: The workers, each of which gets a thread.
        lockstep: Step all workers in turn in one thread.
        use_calling_thread: Run the first worker in the calling thread. On macOS, the window systems
            that Gymnasium environments render with work only on the main thread.
    """

    def __init__(
        self, workers: Sequence[Worker], lockstep: bool, use_calling_thread: bool = False
    ) -> None:
        self.groups = [workers] if lockstep else [[worker] for worker in workers]
        self.inline_workers = self.groups.pop(0) if use_calling_thread else []
        # A worker keeps its thread across calls of `run_until`, as an OpenGL context requires.
        self.executors = [ThreadPoolExecutor(1) for _ in self.groups]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        for executor in self.executors:
            executor.shutdown()

    def run_until(self, should_stop: Callable[[], bool]) -> None:
        """Step the workers until `should_stop()`. On any exit, each worker is between two steps.

        If a worker raises an exception, the others stop and it is raised here.
        """
        stop_event = threading.Event()
        futures = [
            executor.submit(_step_workers, group, stop_event)
            for executor, group in zip(self.executors, self.groups, strict=True)
        ]
        try:
            while not any(future.done() for future in futures):
                deadline = time.monotonic() + POLL_SECONDS
                if self.inline_workers:
                    while time.monotonic() < deadline:
                        _step_once(self.inline_workers, stop_event)
                else:
                    wait(futures, POLL_SECONDS, FIRST_COMPLETED)
                if not any(future.done() for future in futures) and should_stop():
                    break
        finally:
            stop_event.set()
            wait(futures)
        for future in futures:
            future.result()


def _step_workers(workers: Sequence[Worker], stop_event: threading.Event) -> None:
    while not stop_event.is_set():
        _step_once(workers, stop_event)


def _step_once(workers: Sequence[Worker], stop_event: threading.Event) -> None:
    did_work = [worker.step() for worker in workers]
    if not any(did_work):
        stop_event.wait(IDLE_SECONDS)
