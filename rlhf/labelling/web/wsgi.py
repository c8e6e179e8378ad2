"""Running a WSGI application on background threads."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import waitress
from waitress import wasyncore

MAX_REQUEST_BYTES = 2**20


@contextmanager
def run_wsgi_server(app: Any, listener: socket.socket) -> Iterator[None]:
    """Serve `app` on the bound socket `listener` until the block exits, then close the socket."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns on every queued request.
    channels: dict[int, Any] = {}
    server = waitress.create_server(
        app,
        map=channels,
        sockets=[listener],
        threads=8,
        connection_limit=500,
        max_request_body_size=MAX_REQUEST_BYTES,
    )
    stop_event = threading.Event()

    def run_event_loop() -> None:  # Equivalent to `server.run()`, which no thread can stop.
        while not stop_event.is_set():
            wasyncore.loop(timeout=0.2, use_poll=True, map=channels, count=1)

    thread = threading.Thread(target=run_event_loop, name="labelling-page", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        server.task_dispatcher.shutdown()
        wasyncore.loop(timeout=0, use_poll=True, map=channels, count=1)  # Flush the last replies.
        wasyncore.close_all(channels)
