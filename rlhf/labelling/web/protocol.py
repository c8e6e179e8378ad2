"""The JSON requests that the page sends.

Actions wait in the browser's localStorage until they are acknowledged, possibly across an upgrade.
Their field names are therefore a stored format, and new fields must be optional.
"""

from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

MAX_NOTE_LENGTH = 2000

RaterName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=40, pattern=r"^\P{Cc}*$")
]
Ticket = Annotated[str, StringConstraints(min_length=1, max_length=64)]


class AnswerAction(BaseModel):
    ticket: Ticket
    ranks: list[Annotated[int, Field(strict=True, ge=1, le=10_000)]] | None
    seconds: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    note: str = Field(default="", max_length=MAX_NOTE_LENGTH)
    replaces: Ticket | None = None
    """The ticket of the answer that this one corrects."""


class UndoAction(BaseModel):
    undo: Ticket
    lease_ticket: Ticket | None = None


class PageRequest(BaseModel):
    store: str
    """The id of the store that the page was loaded for."""
    rater: RaterName


class SyncRequest(PageRequest):
    """Sent after each action, and once a second."""

    actions: list[AnswerAction | UndoAction] = Field(default=[], max_length=1000)
    cached_tickets: list[Ticket] = Field(default=[], max_length=100)
    """The tasks whose content the page already has."""
    is_active: bool = False
    """Whether the rater used the page since the last request. An idle tab's leases expire."""
    is_reviewing: bool = False
    """Whether the rater is browsing earlier answers."""
    is_closing: bool = False


class HistoryRequest(PageRequest):
    before: int | None = Field(default=None, ge=1, lt=2**63)
    """The `position` of the oldest entry that the page has."""
