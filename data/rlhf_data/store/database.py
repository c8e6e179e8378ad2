"""A store's SQLite tables, and the rows that more than one module reads or writes.

Queries, answers and undos are append-only. The queue and the leases assign pending queries to
raters. SQLite's rollback journal is used because write-ahead logging fails on network
file systems.
"""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.records import Comparison, Query, Response, ResponseDetails, get_responses

DATABASE = "store.sqlite"
VERSION = 1
SCHEMA = (
    "CREATE TABLE subject (description TEXT NOT NULL)",
    "CREATE TABLE announcement (state TEXT NOT NULL, budget INTEGER, note TEXT, time REAL)",
    "CREATE TABLE queries (id INTEGER PRIMARY KEY, items TEXT NOT NULL, prompt TEXT NOT NULL)",
    """CREATE TABLE answers (
        id INTEGER PRIMARY KEY,
        query INTEGER NOT NULL REFERENCES queries,
        labeller TEXT NOT NULL,
        comparisons TEXT,  -- NULL means "cannot tell"
        audit TEXT NOT NULL,
        time REAL NOT NULL,
        ticket TEXT UNIQUE  -- of the lease, so that an answer sent twice is kept once
    )""",
    "CREATE INDEX answers_by_query ON answers (query, labeller)",
    "CREATE INDEX answers_by_labeller ON answers (labeller)",
    "CREATE INDEX skips ON answers (id) WHERE comparisons IS NULL",
    "CREATE TABLE undos (answer INTEGER PRIMARY KEY REFERENCES answers, time REAL NOT NULL)",
    "CREATE VIEW standing AS SELECT * FROM answers WHERE id NOT IN (SELECT answer FROM undos)",
    """CREATE TABLE queue (
        query INTEGER PRIMARY KEY REFERENCES queries,
        answered_by TEXT  -- if not NULL, the query waits only for a second opinion
    )""",
    "CREATE INDEX queue_by_rater ON queue (answered_by)",
    """CREATE TABLE leases (
        turn INTEGER PRIMARY KEY,  -- a rater sees the lowest first
        ticket TEXT NOT NULL UNIQUE,
        query INTEGER NOT NULL REFERENCES queries,
        rater TEXT NOT NULL,
        shown TEXT NOT NULL,  -- the indices of the items, in displayed order
        expires REAL NOT NULL,
        UNIQUE (query, rater)
    )""",
)


@contextmanager
def open_transaction(directory: Path, write: bool) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the store in `directory`, and commit if the block succeeds.

    `write` takes the write lock at the start of the transaction.
    """
    try:
        with closing(sqlite3.connect(directory / DATABASE, timeout=60, isolation_level=None)) as db:
            db.execute("PRAGMA foreign_keys = ON")
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise InputError(f"cannot use the store {directory}: {error}") from error


def deserialize_query(items: str, prompt: str) -> Query:
    """Return the query that the JSON columns `items` and `prompt` of a `queries` row hold."""
    responses = [_deserialize_item(item) for item in json.loads(items)]
    return Query.from_responses(json.loads(prompt), responses)


def _deserialize_item(item: str | dict[str, Any]) -> Response:
    if isinstance(item, str):
        return Response(item)
    details = ResponseDetails(item["reasoning"], tuple(item["tool_calls"]), item["finished"])
    return Response(item["content"], details)


def _serialize_item(response: Response) -> str | dict[str, Any]:
    """Return a string, or an object if the response has details."""
    content, details = response
    return {"content": content, **asdict(details)} if details else content


def insert_query(db: sqlite3.Connection, query: Query) -> int:
    """Append `query` in the write transaction `db`, and return its id."""
    items = [_serialize_item(response) for response in get_responses(query)]
    (query_id,) = db.execute(
        "INSERT INTO queries (items, prompt) VALUES (?, ?) RETURNING id",
        [json.dumps(items), json.dumps(query.prompt)],
    ).fetchone()
    return int(query_id)


def insert_answer(
    db: sqlite3.Connection,
    query_id: int,
    labeller: str,
    comparisons: tuple[Comparison, ...],
    audit: Mapping[str, Any],
    ticket: str | None = None,
) -> None:
    """Append an answer.

    Args:
        db: A write transaction.
        query_id: The answered query.
        labeller: The name of the person or model that answered.
        comparisons: Indexed by the query's own item order. Empty for a skip.
        audit: JSON values that describe how the answer was produced.
        ticket: The unique identifier of an answer from the labelling page.
    """
    triples = json.dumps(comparisons) if comparisons else None
    db.execute(
        """INSERT INTO answers (query, labeller, comparisons, audit, time, ticket)
        VALUES (?, ?, ?, ?, ?, ?)""",
        [query_id, labeller, triples, json.dumps(dict(audit)), time.time(), ticket],
    )
