"""Assigning a store's pending queries to raters.

A lease reserves a query for one rater until it expires, and fixes the display order of the items.
Its ticket also identifies the answer, which makes requests idempotent. Expiry only lets other
raters acquire the query: a late answer is still stored.
"""

import json
import random
import secrets
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rlhf_data.records import Query
from rlhf_data.store.database import deserialize_query

LEASE_SECONDS = 180
MAX_LEASES_PER_RATER = 2
"""The displayed query, and one that the page preloads."""

_NOT_ANSWERED_BY_RATER = (
    "NOT EXISTS (SELECT 1 FROM standing WHERE query = queue.query AND labeller = :rater)"
)
_NOT_LEASED = "NOT EXISTS (SELECT 1 FROM leases WHERE query = queue.query AND expires > :now)"


@dataclass(frozen=True)
class Lease:
    ticket: str
    query_id: int
    query: Query
    order: tuple[int, ...]
    """The indices of the query's items, from left to right."""


def acquire_leases(db: sqlite3.Connection, rater: str, newest_first: bool) -> list[Lease]:
    """Return the leases of `rater` in display order, after acquiring any that are missing.

    Args:
        db: A write transaction.
        rater: The rater's name.
        newest_first: Whether unanswered queries are leased by descending id. Queries that await
            a second opinion precede them in either case.
    """
    second_opinions = "(answered_by < :rater OR answered_by > :rater)"  # `!=` would use no index.
    unanswered = f"answered_by IS NULL ORDER BY query {'DESC' if newest_first else 'ASC'}"
    active_leases = get_active_leases(db, rater)
    for condition in (second_opinions, unanswered):
        if not (missing_count := MAX_LEASES_PER_RATER - len(active_leases)):
            break
        rows = db.execute(
            f"""SELECT query, json_array_length(items) FROM queue JOIN queries ON id = query
            WHERE {_NOT_LEASED} AND {_NOT_ANSWERED_BY_RATER}
            AND NOT EXISTS (SELECT 1 FROM leases WHERE query = queue.query AND rater = :rater)
            AND {condition} LIMIT :limit""",
            {"rater": rater, "now": time.time(), "limit": missing_count},
        ).fetchall()
        for query_id, item_count in rows:
            order = random.SystemRandom().sample(range(item_count), item_count)
            insert_lease(db, query_id, rater, order)
        active_leases = get_active_leases(db, rater)
    return active_leases


def get_active_leases(
    db: sqlite3.Connection, rater: str, only_reopened: bool = False
) -> list[Lease]:
    """Return the leases of `rater` on queued queries, with expired ones that nobody else holds.

    Args:
        db: A transaction.
        rater: The rater's name.
        only_reopened: Return only the leases on queries whose answer the rater has undone.
    """
    rows = db.execute(  # CROSS JOIN makes SQLite iterate over the leases, which are few.
        f"""SELECT ticket, id, items, prompt, shown
        FROM leases CROSS JOIN queue USING (query) JOIN queries ON id = queue.query
        WHERE rater = :rater AND (expires > :now OR {_NOT_LEASED})
        AND (NOT :only_reopened
            OR EXISTS (SELECT 1 FROM answers WHERE query = queue.query AND labeller = :rater))
        ORDER BY turn LIMIT {MAX_LEASES_PER_RATER}""",
        {"rater": rater, "now": time.time(), "only_reopened": only_reopened},
    )
    return [
        Lease(ticket, query_id, deserialize_query(items, prompt), tuple(json.loads(order)))
        for ticket, query_id, items, prompt, order in rows
    ]


def renew_leases(db: sqlite3.Connection, leases: Sequence[Lease]) -> None:
    """Extend `leases` to `LEASE_SECONDS` from now, in the write transaction `db`."""
    expiry_time = time.time() + LEASE_SECONDS
    db.executemany(
        "UPDATE leases SET expires = ? WHERE ticket = ?",
        ([expiry_time, lease.ticket] for lease in leases),
    )


def release_leases(db: sqlite3.Connection, rater: str) -> None:
    """Expire the leases of `rater` in `db`, so that other raters can acquire those queries."""
    db.execute("UPDATE leases SET expires = 0 WHERE rater = ? AND expires > 0", [rater])


def insert_lease(
    db: sqlite3.Connection,
    query_id: int,
    rater: str,
    order: Sequence[int],
    ticket: str | None = None,
    at_front: bool = False,
) -> None:
    """Lease a query.

    Args:
        db: A write transaction.
        query_id: The query to lease.
        rater: The rater's name.
        order: The indices of the query's items, from left to right.
        ticket: The lease's identifier. By default a random one.
        at_front: Display the query before the rater's other leases, instead of after them.
    """
    turn = db.execute("SELECT min(turn) - 1 FROM leases").fetchone()[0] if at_front else None
    ticket, expiry_time = ticket or secrets.token_hex(12), time.time() + LEASE_SECONDS
    db.execute(
        "INSERT INTO leases VALUES (?, ?, ?, ?, ?, ?)",
        [turn, ticket, query_id, rater, json.dumps(order), expiry_time],
    )
