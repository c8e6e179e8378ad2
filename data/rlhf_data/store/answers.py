"""Storing, undoing, correcting and listing the answers that raters give on the page.

Every operation only appends to `answers` and `undos`, and has no further effect when repeated.
"""

import json
import sqlite3
import time
from dataclasses import dataclass
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.records import Preference, Query
from rlhf_data.store.database import deserialize_query, insert_answer
from rlhf_data.store.leases import insert_lease

MAX_ROW_ID = 2**63 - 1


@dataclass(frozen=True)
class Submission:
    """A rater's answer to the query as it was displayed."""

    ticket: str
    ranks: list[int] | None
    """From left to right, with 1 the best. None means "cannot tell"."""
    seconds: float = 0.0
    note: str = ""


@dataclass(frozen=True)
class HistoryEntry:
    """A rater's current answer to one query."""

    position: int
    """The id of the rater's first answer to the query, so a correction keeps its position."""
    query_id: int
    query: Query
    order: tuple[int, ...]
    submission: Submission


def submit_answer(db: sqlite3.Connection, submission: Submission, overlap: float = 0.0) -> None:
    """Store the answer to a leased query.

    Args:
        db: A write transaction.
        submission: The answer, with the lease's ticket.
        overlap: The fraction of queries that stay queued until a second rater has answered.
    """
    if _is_stored(db, submission):
        return
    query_id, rater, order = _find_row(db, "query, rater, shown", "leases", submission.ticket)
    _append_submission(db, submission, query_id, rater, json.loads(order))
    db.execute("DELETE FROM leases WHERE ticket = ?", [submission.ticket])
    is_overlap_query = int(query_id * overlap) > int((query_id - 1) * overlap)  # Evenly spaced.
    if is_overlap_query and len(_get_raters(db, query_id)) == 1:
        db.execute("REPLACE INTO queue VALUES (?, ?)", [query_id, rater])
    else:
        db.execute("DELETE FROM queue WHERE query = ?", [query_id])


def undo_answer(db: sqlite3.Connection, ticket: str, lease_ticket: str | None = None) -> None:
    """Cancel an answer, and lease its query to the same rater in the same display order.

    Args:
        db: A write transaction.
        ticket: The answer's ticket.
        lease_ticket: The new lease's ticket. A page that chooses it can answer while offline.
    """
    answer_id, query_id, rater, audit = _find_answer(db, ticket)
    if db.execute("INSERT OR IGNORE INTO undos VALUES (?, ?)", [answer_id, time.time()]).rowcount:
        other_rater = min(_get_raters(db, query_id), default=None)
        db.execute("REPLACE INTO queue VALUES (?, ?)", [query_id, other_rater])
        insert_lease(db, query_id, rater, audit["order"], lease_ticket, at_front=True)


def correct_answer(db: sqlite3.Connection, ticket: str, submission: Submission) -> None:
    """Cancel an answer, and store another for the same query, rater and display order.

    Args:
        db: A write transaction.
        ticket: The ticket of the answer to cancel.
        submission: The replacement, with a new ticket.
    """
    if _is_stored(db, submission):
        return
    answer_id, query_id, rater, audit = _find_answer(db, ticket)
    if db.execute("SELECT 1 FROM undos WHERE answer = ?", [answer_id]).fetchone():
        raise InputError("this answer was already changed under your name, in another tab")
    _append_submission(db, submission, query_id, rater, audit["order"])
    db.execute("INSERT INTO undos VALUES (?, ?)", [answer_id, time.time()])


def get_history(
    db: sqlite3.Connection, rater: str, limit: int, before: int | None = None
) -> list[HistoryEntry]:
    """Return a rater's current answers, newest first.

    Args:
        db: A transaction.
        rater: The rater's name.
        limit: The maximum number of entries.
        before: If given, an exclusive upper bound on `HistoryEntry.position`.
    """
    rows = db.execute(
        """SELECT original.id, original.query, items, prompt, latest.ticket, latest.audit
        FROM answers AS original
        CROSS JOIN answers AS latest INDEXED BY answers_by_query USING (query, labeller)
        JOIN queries ON queries.id = original.query
        WHERE original.labeller = :rater AND original.ticket IS NOT NULL AND original.id < :before
        AND original.id = (SELECT min(id) FROM answers INDEXED BY answers_by_query
            WHERE query = original.query AND labeller = :rater)
        AND latest.id NOT IN (SELECT answer FROM undos)
        ORDER BY original.id DESC LIMIT :limit""",
        {"rater": rater, "before": before or MAX_ROW_ID, "limit": limit},
    )
    entries = []
    for position, query_id, items, prompt, ticket, audit_json in rows:
        audit, query = json.loads(audit_json), deserialize_query(items, prompt)
        submission = Submission(ticket, audit["ranks"], audit["seconds"], audit.get("note", ""))
        entries.append(HistoryEntry(position, query_id, query, tuple(audit["order"]), submission))
    return entries


def _is_stored(db: sqlite3.Connection, submission: Submission) -> bool:
    row = db.execute("SELECT audit FROM answers WHERE ticket = ?", [submission.ticket]).fetchone()
    if row and json.loads(row[0])["ranks"] != submission.ranks:
        raise InputError("this query was already answered under your name, in another tab")
    return row is not None


def _append_submission(
    db: sqlite3.Connection, submission: Submission, query_id: int, rater: str, order: list[int]
) -> None:
    """Map the ranks from display `order` to the query's own indices, and append the answer."""
    ranks = submission.ranks
    if ranks is not None and len(ranks) != len(order):
        raise InputError(f"{len(order)} items need {len(order)} ranks, not {len(ranks)}")
    scores = [-rank for _, rank in sorted(zip(order, ranks or (), strict=False))]
    placeholder_query = Query(("",) * len(order))
    comparisons = Preference.ranking(placeholder_query, scores).comparisons if scores else ()
    audit: dict[str, Any] = {"order": order, "ranks": ranks, "seconds": submission.seconds}
    if submission.note:
        audit["note"] = submission.note
    insert_answer(db, query_id, rater, comparisons, audit, submission.ticket)


def _get_raters(db: sqlite3.Connection, query_id: int) -> list[str]:
    rows = db.execute("SELECT labeller FROM standing WHERE query = ?", [query_id])
    return [name for (name,) in rows]


def _find_answer(db: sqlite3.Connection, ticket: str) -> tuple[int, int, str, dict[str, Any]]:
    answer_id, query_id, rater, audit = _find_row(
        db, "id, query, labeller, audit", "answers", ticket
    )
    return answer_id, query_id, rater, json.loads(audit)


def _find_row(db: sqlite3.Connection, columns: str, table: str, ticket: str) -> tuple[Any, ...]:
    if row := db.execute(f"SELECT {columns} FROM {table} WHERE ticket = ?", [ticket]).fetchone():
        return tuple(row)
    raise InputError(f"this store has no query or answer with the ticket {ticket!r}")
