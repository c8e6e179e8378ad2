"""Which raters have the page open, and which of them are reviewing their answers."""

import time

from rlhf.labelling.web.protocol import SyncRequest

PRESENCE_TIMEOUT_SECONDS = 5.0
"""A page syncs once a second, so one that is silent for this long is considered closed."""
SHUTDOWN_TIMEOUT_SECONDS = 3.0
POLL_SECONDS = 0.05


class PresenceTracker:
    """Request threads write to it, and the thread that owns the server reads it."""

    def __init__(self) -> None:
        self.is_server_stopping = False
        self._last_requests: dict[str, tuple[float, bool]] = {}
        """By rater: the monotonic time of the last request, and its `is_reviewing`."""

    def record_request(self, request: SyncRequest, was_notified: bool) -> None:
        """Record `request`. `was_notified` is whether its reply says that the server stops."""
        if request.is_closing or was_notified:
            self._last_requests.pop(request.rater, None)
        else:
            self._last_requests[request.rater] = time.monotonic(), request.is_reviewing

    def has_reviewing_rater(self) -> bool:
        return any(self._get_reviewing_flags())

    def notify_shutdown(self) -> None:
        """Block until each open page has been told that the server stops, or until a timeout."""
        self.is_server_stopping = True
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        while self._get_reviewing_flags() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _get_reviewing_flags(self) -> list[bool]:
        """Return `is_reviewing` for each rater whose page is open."""
        cutoff = time.monotonic() - PRESENCE_TIMEOUT_SECONDS
        requests = self._last_requests.copy().values()
        return [is_reviewing for request_time, is_reviewing in requests if request_time > cutoff]
