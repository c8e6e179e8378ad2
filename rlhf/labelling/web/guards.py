"""Access control for the labelling page: local browsers, or holders of the secret link."""

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request

LOCAL_HOST_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def install_guards(app: Flask, secret: str | None) -> None:
    """Make `app` reject cross-site requests and unknown host names.

    Args:
        app: The application to protect.
        secret: If given, the required first segment of every path.
    """
    allowed_names = LOCAL_HOST_NAMES | _get_machine_names() if secret else LOCAL_HOST_NAMES

    @app.before_request
    def check_request() -> None:
        host = _get_host_name()
        if host not in allowed_names and not (secret and _is_ip_address(host)):
            abort(403, "This page is not served under that host name.")
        if _is_cross_site_request():
            abort(403, "Requests from other sites are refused.")
        path_prefix = request.path.split("/")[1]
        if secret and not secrets.compare_digest(path_prefix.encode(), secret.encode()):
            abort(403, "This link is not the current one. Ask for the link the server printed.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response


def _get_machine_names() -> set[str]:
    name = socket.gethostname().lower()
    return {name, f"{name}.local", socket.getfqdn().lower()}


def _get_host_name() -> str:
    try:
        return urlsplit(f"//{request.host}").hostname or ""
    except ValueError:
        return ""


def _is_ip_address(host: str) -> bool:
    """An IP address is safe from DNS rebinding, unlike a host name."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_cross_site_request() -> bool:
    """Return whether another site made the request. A top-level navigation is allowed."""
    if request.origin and request.origin.partition("://")[2] != request.host:
        return True
    is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    site = request.headers.get("Sec-Fetch-Site")
    return site in ("cross-site", "same-site") and not is_navigation
