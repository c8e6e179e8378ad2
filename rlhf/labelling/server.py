"""Serving the labelling page in the background of a process."""

import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlhf_data import InputError, Store

if TYPE_CHECKING:
    from rlhf.labelling.web.presence import PresenceTracker

DEFAULT_PORT = 8765
LOOPBACK_ADDRESS, WILDCARD_ADDRESS = "127.0.0.1", "0.0.0.0"
SECRET_BYTES = 18
MAX_INSTRUCTIONS_LENGTH = 10_000


@dataclass(frozen=True)
class PageOptions:
    """The labelling page."""

    port: int | None = None
    """The page's port. By default 8765, or a free port if that one is in use."""
    share: bool = False
    """Serve other machines too, through a secret link. The connection is not encrypted."""
    overlap: float = 0.0
    """The fraction of queries, from 0 to 1, that a second rater answers, to measure agreement."""
    instructions: str | None = None
    """Tells human raters what to look at, below the question. It is saved in the store."""

    def __post_init__(self) -> None:
        if self.port is not None and not 0 <= self.port <= 65535:
            raise InputError(f"the port must be from 0 to 65535, not {self.port}")
        if not 0 <= self.overlap <= 1:
            raise InputError(f"the overlap must be from 0 to 1, not {self.overlap}")
        if (length := len(self.instructions or "")) > MAX_INSTRUCTIONS_LENGTH:
            raise InputError(
                f"--instructions has {length:,} characters, and the limit is "
                f"{MAX_INSTRUCTIONS_LENGTH:,}"
            )
        if re.search(r"[\ud800-\udfff]", self.instructions or ""):  # Undecodable bytes in argv.
            raise InputError("--instructions is not valid UTF-8")


@contextmanager
def serve(store: Store, options: PageOptions = PageOptions()) -> Iterator[str]:
    """Serve the page on background threads until the block exits. Print and yield its URL.

    Args:
        store: The store whose pending queries are labelled.
        options: The port, sharing, overlap and instructions.
    """
    with run_page_server(store, options) as (url, _):
        yield url


@contextmanager
def run_page_server(store: Store, options: PageOptions) -> Iterator[tuple[str, PresenceTracker]]:
    """Like `serve(store, options)`, but yield the URL with the tracker of the open pages."""
    # Imported lazily, so that a config with `PageOptions` does not import Flask.
    from rlhf.labelling.web.app import create_app
    from rlhf.labelling.web.service import LabellingService
    from rlhf.labelling.web.wsgi import run_wsgi_server

    secret, study_key = (
        secrets.token_urlsafe(SECRET_BYTES) if options.share else None for _ in range(2)
    )
    service = LabellingService(store, options.overlap)
    app = create_app(service, secret, study_key)
    listener = _bind_socket(WILDCARD_ADDRESS if options.share else LOOPBACK_ADDRESS, options.port)
    port, host_name = listener.getsockname()[1], socket.gethostname()
    path = f"/{secret}/" if secret else "/"
    url = f"http://{LOOPBACK_ADDRESS}:{port}{path}"
    if options.instructions is not None:
        subject = store.subject | {"instructions": options.instructions}
        store.subject = Store.create(store.directory, subject).subject
    with run_wsgi_server(app, listener):
        print(f"Label at {url}")
        if secret:
            print(f"Secret link for other raters: http://{host_name}:{port}{path}")
        print(f"Rater statistics: {url}study" + (f"?key={study_key}" if study_key else ""))
        tunnel_command = f"ssh -N -L {port}:{LOOPBACK_ADDRESS}:{port} {host_name}"
        print(f"If this machine is remote, first run on your own: {tunnel_command}", flush=True)
        try:
            yield url, service.presence
        finally:
            service.presence.notify_shutdown()


def _bind_socket(address: str, port: int | None) -> socket.socket:
    try:
        return socket.create_server((address, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((address, 0))
        raise InputError(f"cannot serve on port {port}: {error.strerror}") from error
