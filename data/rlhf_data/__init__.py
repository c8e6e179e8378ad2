"""Preference records, their store, and readers for other data formats."""

from rlhf_data.errors import InputError
from rlhf_data.records import (
    Comparison,
    Example,
    Message,
    Preference,
    Prompt,
    Query,
    Record,
    Response,
    ResponseDetails,
)
from rlhf_data.store import Answer, Store

__all__ = [
    "Answer",
    "Comparison",
    "Example",
    "InputError",
    "Message",
    "Preference",
    "Prompt",
    "Query",
    "Record",
    "Response",
    "ResponseDetails",
    "Store",
]
