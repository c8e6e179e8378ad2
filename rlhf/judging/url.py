"""Validating the URL of a judge's server, without importing its client."""

from urllib.parse import urlsplit

from rlhf_data import InputError

KEY_VARIABLE = "RLHF_JUDGE_KEY"
"""Distinct from OPENAI_API_KEY, so that a key is never sent to a server it was not issued for."""


def check_server_url(url: str | None, flag: str) -> None:
    """Raise `InputError` if `url`, the value of `flag`, is malformed or could contain a key."""
    parts = urlsplit(url or "http://unset")
    if "@" in parts.netloc or parts.query:
        raise InputError(f"{flag} is saved with the run, so put its key in {KEY_VARIABLE}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError(f"{flag} must have the form http://HOST:PORT/v1, not {url}")
