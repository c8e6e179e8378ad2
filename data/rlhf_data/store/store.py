"""The interface to a store directory.

Answers are append-only, and each is on disk before the call that adds it returns. Any
number of threads and processes may share a store.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rlhf_data.errors import InputError
from rlhf_data.records import Preference, Query, parse_comparisons
from rlhf_data.store import clips, database, jobs
from rlhf_data.store.counters import create_counters, read_counters
from rlhf_data.store.database import (
    DATABASE,
    VERSION,
    deserialize_query,
    insert_answer,
    insert_query,
)
from rlhf_data.store.jobs import JobState, JobStatus

if TYPE_CHECKING:
    from numpy.typing import NDArray

DISPLAY_KEYS = ("question", "instructions")
"""The keys of a subject that only raters read, and that may change."""


@dataclass(frozen=True)
class Answer:
    """A stored preference with its ids. Answer ids increase in insertion order."""

    id: int
    query_id: int
    preference: Preference


class Store:
    """The existing store in `directory`. `Store.create` creates one."""

    def __init__(self, directory: Path | str) -> None:
        self.directory = Path(directory)
        if not (self.directory / DATABASE).is_file():
            raise InputError(f"{directory} is not a store: it has no {DATABASE}")
        with self.open_transaction() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version != VERSION:
                raise InputError(
                    f"the store {directory} has format {version}, and this release reads {VERSION}"
                )
            (description,) = db.execute("SELECT description FROM subject").fetchone()
        self.subject: dict[str, Any] = json.loads(description)
        """The items' `kind`, "text" or "clips", and optionally `question` and `instructions`."""

    @classmethod
    def create(cls, directory: Path | str, subject: Mapping[str, Any]) -> Self:
        """Create a store, or open the existing one if only `DISPLAY_KEYS` differ in its subject.

        Args:
            directory: The store's directory, which is created if it is missing.
            subject: JSON values that describe the items. See `Store.subject`.
        """
        Path(directory).mkdir(parents=True, exist_ok=True)
        with database.open_transaction(Path(directory), write=True) as db:
            if not db.execute("SELECT 1 FROM sqlite_schema").fetchone():
                for statement in database.SCHEMA:
                    db.execute(statement)
                db.execute("INSERT INTO subject VALUES (?)", [json.dumps(subject)])
                db.execute(f"PRAGMA user_version = {VERSION}")
        store = cls(directory)
        for key, expected in json.loads(json.dumps(subject)).items():
            if key not in DISPLAY_KEYS and (actual := store.subject.get(key)) != expected:
                raise InputError(f"the store {directory} has {key} {actual!r}, not {expected!r}")
        display_texts = {key: subject[key] for key in DISPLAY_KEYS if subject.get(key) is not None}
        with store.open_transaction(write=True) as db:
            create_counters(db)
            if not display_texts.items() <= store.subject.items():
                store.subject |= display_texts
                db.execute("UPDATE subject SET description = ?", [json.dumps(store.subject)])
        return store

    def open_transaction(self, write: bool = False) -> AbstractContextManager[sqlite3.Connection]:
        """Open an atomic transaction. `write` takes the write lock at its start."""
        return database.open_transaction(self.directory, write)

    def ask(self, queries: Sequence[Query]) -> list[int]:
        """Add `queries` as pending, and return their ids."""
        with self.open_transaction(write=True) as db:
            ids = [insert_query(db, query) for query in queries]
            db.executemany("INSERT INTO queue (query) VALUES (?)", ([row_id] for row_id in ids))
        return ids

    def withdraw(self, query_ids: Iterable[int]) -> None:
        """Remove the pending queries `query_ids` from the queue, except those that are leased."""
        with self.open_transaction(write=True) as db:
            db.executemany(
                """DELETE FROM queue WHERE query = :id AND answered_by IS NULL
                AND NOT EXISTS (SELECT 1 FROM leases WHERE query = :id AND expires > :now)""",
                ({"id": row_id, "now": time.time()} for row_id in query_ids),
            )

    def add(self, answers: Sequence[Preference | Query], labeller: str = "") -> None:
        """Add `answers` with their queries. A bare `Query` is recorded as a skip by `labeller`."""
        with self.open_transaction(write=True) as db:
            for answer in answers:
                if isinstance(answer, Query):
                    insert_answer(db, insert_query(db, answer), labeller, (), {})
                else:
                    query_id = insert_query(db, answer.query)
                    insert_answer(db, query_id, answer.labeller, answer.comparisons, answer.audit)

    def answers(self, after: int = 0) -> Iterator[Answer]:
        """Yield the answers with an id above `after`, oldest first, except skips and undone."""
        while True:  # Paginated, so that a slow reader holds neither a lock nor the whole store.
            with self.open_transaction() as db:
                rows = db.execute(
                    """SELECT standing.id, query, items, prompt, comparisons, labeller, audit
                    FROM standing JOIN queries ON queries.id = query
                    WHERE standing.id > ? AND comparisons IS NOT NULL
                    ORDER BY standing.id LIMIT 1000""",
                    [after],
                ).fetchall()
            if not rows:
                return
            for row_id, query_id, items, prompt, comparisons, labeller, audit in rows:
                triples = parse_comparisons(json.loads(comparisons))
                preference = Preference(
                    deserialize_query(items, prompt), triples, labeller, json.loads(audit)
                )
                yield Answer(row_id, query_id, preference)
            after = rows[-1][0]

    def get_undone_answer_ids(self) -> set[int]:
        """Return the ids of the answers that their raters have undone."""
        with self.open_transaction() as db:
            return {row_id for (row_id,) in db.execute("SELECT answer FROM undos")}

    def get_pending_queries(self) -> dict[int, Query]:
        """Return the queries that have no answer yet, by id, oldest first."""
        with self.open_transaction() as db:
            rows = db.execute(
                """SELECT id, items, prompt FROM queue JOIN queries ON id = query
                WHERE answered_by IS NULL ORDER BY query"""
            )
            return {row_id: deserialize_query(items, prompt) for row_id, items, prompt in rows}

    def count_pending_queries(self) -> int:
        """Return the number of pending queries, without reading them."""
        with self.open_transaction() as db:
            return read_counters(db)["pending"].total()

    def get_counts(self) -> dict[str, int]:
        """Return the counts of `queries`, `labels` and `skips`, excluding undone answers."""
        with self.open_transaction() as db:
            counters = read_counters(db)
        return {name: counters[name].total() for name in ("queries", "labels", "skips")}

    def get_last_answer_time(self) -> float | None:
        """Return the Unix time of the latest answer or skip."""
        with self.open_transaction() as db:
            row = db.execute("SELECT time FROM answers ORDER BY id DESC LIMIT 1").fetchone()
        return row[0] if row else None

    def announce(self, state: JobState, budget: int | None = None, note: str = "") -> None:
        """Publish the job's status to the labelling page.

        Args:
            state: "running" or "paused" while the job lives, then "finished" or "stopped".
            budget: The total number of labels that the job requests, if it is known.
            note: A message to display to raters.
        """
        jobs.acquire_job_lock(self.directory)
        with self.open_transaction(write=True) as db:
            db.execute("DELETE FROM announcement")
            db.execute(
                "INSERT INTO announcement VALUES (?, ?, ?, ?)", [state, budget, note, time.time()]
            )
        if state not in jobs.ACTIVE_STATES:
            jobs.release_job_lock(self.directory)

    def get_job_status(self) -> JobStatus | None:
        """Return the last announcement, with the state "stopped" if its process has died."""
        with self.open_transaction() as db:  # The read lock keeps the row current during the probe.
            row = db.execute("SELECT state, budget, note, time FROM announcement").fetchone()
            status = JobStatus(*row) if row else None
            if status and status.is_active and not jobs.is_job_alive(self.directory):
                return replace(status, state="stopped", note="")
        return status

    def save_clip(self, arrays: Mapping[str, NDArray[Any]]) -> str:
        """Save a clip's named `arrays`, and return the clip id to use as a query item."""
        return clips.save_clip(self.directory, arrays)

    def load_clip(self, clip_id: str) -> dict[str, NDArray[Any]]:
        """Return the named arrays of the clip `clip_id`."""
        return clips.load_clip(self.directory, clip_id)

    def clip_path(self, clip_id: str, suffix: str = ".npz") -> Path:
        """Return the path of the file of the clip `clip_id` with the extension `suffix`."""
        return clips.get_clip_path(self.directory, clip_id, suffix)
