"""Each rater's counts, pace and side bias, and the agreement between raters."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import combinations, groupby
from statistics import fmean, median

from rlhf_data.errors import InputError
from rlhf_data.store import Store
from rlhf_data.store.counters import read_counters

SIDE_BIAS_Z_SCORE = 2.576
"""A two-sided test at the 1% level."""
COLUMN_TITLES = ("rater", "labels", "cannot tell", "median seconds", "chose left")


@dataclass(frozen=True)
class RaterStatistics:
    name: str
    labels: int
    skips: int
    median_seconds: float | None = None
    """The median display time of a query. None for a labeller that does not use the page."""
    left_count: int = 0
    right_count: int = 0

    @property
    def has_side_bias(self) -> bool:
        """Whether one side won more pairs than the random display order explains."""
        imbalance = abs(self.left_count - self.right_count) - 1  # With continuity correction.
        return imbalance > SIDE_BIAS_Z_SCORE * math.sqrt(self.left_count + self.right_count)

    def format_cells(self) -> tuple[str, ...]:
        """Return one string for each of `COLUMN_TITLES`."""
        choice_count = self.left_count + self.right_count
        side = f"{self.left_count / choice_count:.0%} of {choice_count:,}" if choice_count else "-"
        seconds = "-" if self.median_seconds is None else f"{self.median_seconds:.1f}"
        warning = " (biased)" if self.has_side_bias else ""
        return self.name, f"{self.labels:,}", f"{self.skips:,}", seconds, side + warning


@dataclass(frozen=True)
class RaterPairAgreement:
    """The agreement of two raters on the queries that both labelled."""

    raters: tuple[str, str]
    queries: int
    agreement: float
    """The fraction of comparisons with the same outcome, averaged over the queries."""

    def __str__(self) -> str:
        names = " and ".join(self.raters)
        return f"{names} agree {self.agreement:.0%} (shared queries: {self.queries})"


@dataclass(frozen=True)
class AgreementReport:
    """`str(report)` is a table."""

    raters: tuple[RaterStatistics, ...]
    overlaps: tuple[RaterPairAgreement, ...]

    def __str__(self) -> str:
        if not self.raters:
            return "No answers yet."
        rows = [COLUMN_TITLES, *(rater.format_cells() for rater in self.raters)]
        name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)])
            for name, *cells in rows
        ]
        return "\n".join([*lines, *map(str, self.overlaps)])


def agreement(store: Store, window: int | None = None) -> AgreementReport:
    """Return each rater's statistics and each pair's agreement, excluding undone answers.

    Args:
        store: The store to read.
        window: Compute pace, side bias and agreement from only this many of the latest answers,
            which bounds the cost. The counts always cover the whole store.
    """
    with store.open_transaction() as db:
        (last_id,) = db.execute("SELECT ifnull(max(id), 0) FROM answers").fetchone()
        after = 0 if window is None else last_id - window
        return AgreementReport(_compute_statistics(db, after), _compute_overlaps(db, after))


def check_raters(names: Iterable[str], known: Collection[str]) -> None:
    """Raise `InputError` if one of `names` is not among the `known` raters."""
    for name in names:
        if name not in known:
            raise InputError(f"no label is by {name!r}: the raters are {sorted(known)}")


def _compute_statistics(db: sqlite3.Connection, after: int) -> tuple[RaterStatistics, ...]:
    durations, rank_differences = defaultdict(list), defaultdict(list)
    for name, audit_json in db.execute(
        "SELECT labeller, audit FROM standing WHERE id > ? AND +ticket IS NOT NULL", [after]
    ):
        audit = json.loads(audit_json)
        durations[name].append(audit["seconds"])
        if len(ranks := audit["ranks"] or []) == 2:
            rank_differences[name].append(ranks[0] - ranks[1])
    counters = read_counters(db)
    return tuple(
        RaterStatistics(
            name,
            counters["labels"][name],
            counters["skips"][name],
            median(durations[name]) if durations[name] else None,
            left_count=sum(difference < 0 for difference in rank_differences[name]),
            right_count=sum(difference > 0 for difference in rank_differences[name]),
        )
        for name in sorted(counters["labels"] + counters["skips"])
    )


def _compute_overlaps(db: sqlite3.Connection, after: int) -> tuple[RaterPairAgreement, ...]:
    rows = db.execute(
        """SELECT query, labeller, comparisons FROM standing WHERE comparisons IS NOT NULL
        AND query IN (SELECT query FROM answers AS recent WHERE id > ? AND EXISTS
            (SELECT 1 FROM answers WHERE query = recent.query AND labeller != recent.labeller))
        ORDER BY query, labeller""",
        [after],
    )
    fractions = defaultdict(list)
    for _, query_rows in groupby(rows, key=lambda row: row[0]):
        # Only page answers share a query, and each lists all pairs in the same order.
        comparisons = {name: json.loads(triples) for _, name, triples in query_rows}
        for first, second in combinations(comparisons, 2):
            matches = [a == b for a, b in zip(comparisons[first], comparisons[second], strict=True)]
            fractions[first, second].append(fmean(matches))
    return tuple(
        RaterPairAgreement(names, len(values), fmean(values))
        for names, values in sorted(fractions.items())
    )
