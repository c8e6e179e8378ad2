"""Row counts that triggers keep current, so that reading them costs the same in any store.

The table is derived data, and is not part of the format: a store without it is counted by a scan,
and any program that writes to a store with it runs the triggers.
"""

import sqlite3
from collections import Counter, defaultdict
from typing import Literal

type CounterName = Literal["queries", "labels", "skips", "pending", "second_opinions"]

_ANSWER_KEY = "iif({row}.comparisons IS NULL, 'skips', 'labels'), {row}.labeller"
_QUEUE_KEY = (
    "iif({row}.answered_by IS NULL, 'pending', 'second_opinions'), ifnull({row}.answered_by, '')"
)
_SCAN = f"""SELECT 'queries', '', count(*) FROM queries
    UNION ALL SELECT {_ANSWER_KEY.format(row="standing")}, count(*) FROM standing GROUP BY 1, 2
    UNION ALL SELECT {_QUEUE_KEY.format(row="queue")}, count(*) FROM queue GROUP BY 1, 2"""
_INCREMENTS = {
    "INSERT ON queries": "VALUES ('queries', '', 1)",
    "INSERT ON answers": f"VALUES ({_ANSWER_KEY.format(row='new')}, 1)",
    "INSERT ON undos": (
        f"SELECT {_ANSWER_KEY.format(row='answers')}, -1 FROM answers WHERE id = new.answer"
    ),
    "INSERT ON queue": f"VALUES ({_QUEUE_KEY.format(row='new')}, 1)",
    "DELETE ON queue": f"VALUES ({_QUEUE_KEY.format(row='old')}, -1)",
}


def create_counters(db: sqlite3.Connection) -> None:
    """Add any missing counters and the labelling page's indices, in the write transaction `db`."""
    if _has_counters(db):
        return
    db.execute(
        "CREATE TABLE counters (name TEXT, rater TEXT, value INTEGER, PRIMARY KEY (name, rater))"
    )
    db.execute(f"INSERT INTO counters {_SCAN}")
    for event, increment in _INCREMENTS.items():
        db.execute(
            f"""CREATE TRIGGER count_{event.lower().replace(" ", "_")} AFTER {event} BEGIN
            INSERT INTO counters {increment}
            ON CONFLICT DO UPDATE SET value = value + excluded.value; END"""
        )
    db.execute(  # REPLACE runs no delete trigger for the row that it removes.
        """CREATE TRIGGER delete_replaced_queue_row BEFORE INSERT ON queue BEGIN
        DELETE FROM queue WHERE query = new.query; END"""
    )
    db.execute("CREATE INDEX leases_by_rater ON leases (rater)")
    db.execute("CREATE INDEX page_answers ON answers (labeller) WHERE ticket IS NOT NULL")


def read_counters(db: sqlite3.Connection) -> dict[CounterName, Counter[str]]:
    """Return the values of each counter in `db` by rater, excluding undone answers.

    `queries` and `pending` have only the rater "". `second_opinions` is keyed by the rater who
    gave the first answer.
    """
    counters: dict[CounterName, Counter[str]] = defaultdict(Counter)
    for name, rater, value in db.execute("SELECT * FROM counters" if _has_counters(db) else _SCAN):
        if value:
            counters[name][rater] = value
    return counters


def _has_counters(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'counters'").fetchone())
