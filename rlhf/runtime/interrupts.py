"""Turning SIGINT and SIGTERM into KeyboardInterrupt, after a checkpoint where one is possible.

On Ctrl-C, `accelerate launch` sends its child SIGTERM just after the terminal's SIGINT, and SIGKILL
five seconds later. So only a second SIGINT forces a stop, and the advice is printed immediately.
"""

import math
import os
import signal
import statistics
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, Self

from rlhf.runtime import distributed

MIN_POLL_TIMEOUT_SECONDS = 10.0
POLL_TIMEOUT_STEPS = 3
"""A loop that has not polled for this many typical steps has ended, so a signal is not deferred."""
DUPLICATE_SIGNAL_SECONDS = 0.1
"""Wrappers such as `timeout` deliver one SIGINT twice: to the process and to its group."""
DEFERRAL_NOTICE = (
    b"\nSaving a checkpoint after this step; run the same command with --resume to continue. "
    b"Press Ctrl-C again to stop immediately.\n"
)


class InterruptHandler:
    """Handles SIGINT and SIGTERM within a `with` block. Off the main thread it installs nothing.

    A signal raises KeyboardInterrupt immediately, unless a loop is calling `poll`. It is then
    deferred until `raise_if_signaled`, the end of the block, or the timeout of the next poll.
    """

    def __init__(self) -> None:
        self.signal_number: int | None = None
        """The first signal received."""
        self._signal_time = -math.inf
        self._has_raised = False
        self._previous_handlers: dict[int, Any] = {}
        self._last_poll_time = time.monotonic()
        self._step_durations: deque[float] = deque(maxlen=9)
        self._deadline = -math.inf
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[number] = signal.signal(number, self)
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._has_raised = True
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        for number, handler in self._previous_handlers.items():
            if isinstance(handler, InterruptHandler) and self.signal_number:
                handler.signal_number, handler._has_raised = self.signal_number, True
            signal.signal(number, handler)
        if exception_type is None:
            self.raise_if_signaled()

    def __call__(self, number: int, _frame: object) -> None:
        """Handle the signal `number`: raise KeyboardInterrupt, or defer it."""
        now, is_first = time.monotonic(), self.signal_number is None
        if is_first:
            self.signal_number, self._signal_time = number, now
        is_forced = number == signal.SIGINT and now > self._signal_time + DUPLICATE_SIGNAL_SECONDS
        if is_forced or (now >= self._deadline and not self._has_raised):
            self.raise_if_signaled()
        if is_first:
            self._defer_signal(now)

    def poll(self) -> bool:
        """Record the end of a training step, and return whether a signal has been received."""
        now = time.monotonic()
        self._step_durations.append(now - self._last_poll_time)
        self._last_poll_time = now
        self.restore_timeout()
        return self.signal_number is not None

    def suspend_timeout(self) -> None:
        """Defer signals with no timeout, as while a checkpoint is written."""
        self._deadline = math.inf

    def restore_timeout(self) -> None:
        """Defer signals until the next poll is overdue, or not at all if there has been none."""
        if not self._step_durations:
            self._deadline = -math.inf
            return
        timeout = POLL_TIMEOUT_STEPS * statistics.median(self._step_durations)
        self._deadline = time.monotonic() + max(timeout, MIN_POLL_TIMEOUT_SECONDS)

    def raise_if_signaled(self) -> None:
        if self.signal_number is not None:
            self._has_raised = True
            raise KeyboardInterrupt

    def _defer_signal(self, now: float) -> None:
        if distributed.is_main_process():
            with suppress(OSError):  # Ctrl-C may have ended the reader of a pipe.
                os.write(2, DEFERRAL_NOTICE)  # Buffered streams are not reentrant.
        if math.isfinite(self._deadline) and not self._has_raised:
            # The repeated signal raises only if no poll has moved the deadline by then.
            arguments = threading.get_ident(), signal.SIGTERM
            self._timer = threading.Timer(self._deadline - now, signal.pthread_kill, arguments)
            self._timer.start()
