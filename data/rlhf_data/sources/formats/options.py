"""What every file format's reader needs."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rlhf_data.errors import InputError
from rlhf_data.sources.columns import Columns
from rlhf_data.sources.report import Ledger

type HeaderPredicate = Callable[[Collection[str]], bool]
"""Returns whether a schema matches these normalized column names."""


@dataclass(frozen=True)
class ReadOptions:
    is_header: HeaderPredicate
    columns: Columns
    ledger: Ledger


@contextmanager
def wrap_library_errors(cause: str) -> Iterator[None]:
    """Convert any exception to an `InputError` whose message starts with `cause`.

    Libraries report corrupt input with many exception types.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{cause}: {error}") from error
