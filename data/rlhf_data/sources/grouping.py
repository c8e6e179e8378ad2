"""Records that combine several rows, which may be anywhere in the source."""

import hashlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from statistics import fmean
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.records import (
    Comparison,
    Preference,
    Query,
    Record,
    Response,
    ResponseDetails,
    get_responses,
)
from rlhf_data.sources import limits
from rlhf_data.sources.report import Ledger, RowLocation
from rlhf_data.sources.schemas.labels import Rating, create_ranking

type LocatedRecords = Iterator[tuple[RowLocation, Record]]


class DiskGroupBy:
    """Groups JSON values by key in a temporary database, so that memory use is constant."""

    def __init__(self) -> None:
        self.db = sqlite3.connect("")  # An empty name creates a file that is deleted on closing.
        self.db.execute("CREATE TABLE keys (digest BLOB UNIQUE)")
        self.db.execute("CREATE TABLE members (key INTEGER, value TEXT)")
        self.db.execute("CREATE INDEX members_by_key ON members (key)")

    def add_member(self, key: Any, value: Any) -> None:
        """Append `value` to the group `key`. Both must be serializable as JSON."""
        digest = hashlib.sha256(json.dumps(key).encode()).digest()[:16]
        self.db.execute("INSERT OR IGNORE INTO keys VALUES (?)", [digest])
        self.db.execute(
            "INSERT INTO members SELECT rowid, ? FROM keys WHERE digest = ?",
            [json.dumps(value), digest],
        )

    def __iter__(self) -> Iterator[Iterator[Any]]:
        """Yield each group's members. Groups and members are both in insertion order."""
        rows = self.db.execute("SELECT key, value FROM members ORDER BY key, rowid")
        for _, members in groupby(rows, itemgetter(0)):
            yield (json.loads(value) for _, value in members)

    def close(self) -> None:
        self.db.close()


def rank_ratings(
    items: Iterator[tuple[RowLocation, Record | Rating]], ledger: Ledger
) -> LocatedRecords:
    """Combine each rater's ratings for a prompt in `items` into one ranking.

    Records pass through. A rating that is alone in its group is counted as skipped in `ledger`.
    """
    with closing(DiskGroupBy()) as groups:
        for location, item in items:
            if isinstance(item, Rating):
                member = [
                    location,
                    item.prompt,
                    item.rater,
                    _pack_response(item.response),
                    item.score,
                ]
                groups.add_member([item.prompt, item.rater], member)
            else:
                yield location, item
        for members in groups:
            columns = zip(*islice(members, limits.MAX_RESPONSES + 1), strict=True)
            locations, prompts, raters, responses, scores = columns
            if len(locations) > limits.MAX_RESPONSES:
                raise InputError(f"row {locations[-1]}: {limits.RESPONSE_COUNT_ERROR}")
            if len(locations) == 1:
                ledger.skip_row(locations[0], "the rater scored no other response to the prompt")
                continue
            query = Query.from_responses(prompts[0], list(map(_unpack_response, responses)))
            yield locations[0], create_ranking(query, scores, raters[0])


def merge_votes(records: LocatedRecords) -> LocatedRecords:
    """Average the preferences in `records` with the same prompt and responses, in any order."""
    with closing(DiskGroupBy()) as groups:
        for location, record in records:
            if isinstance(record, Preference):
                prompt, responses = (
                    record.query.prompt,
                    list(map(_pack_response, get_responses(record))),
                )
                member = [location, prompt, responses, record.comparisons, record.labeller]
                groups.add_member([prompt, sorted(map(_get_sort_key, responses))], member)
            else:
                yield location, record
        yield from map(_average_votes, groups)


def _average_votes(members: Iterator[Any]) -> tuple[RowLocation, Preference]:
    votes: dict[tuple[int, int], list[float]] = defaultdict(list)
    labellers: list[str] = []
    for location, prompt, responses, comparisons, labeller in members:
        order = sorted(range(len(responses)), key=list(map(_get_sort_key, responses)).__getitem__)
        if not labellers:
            first_location, first_order = location, order
            query = Query.from_responses(prompt, list(map(_unpack_response, responses)))
        labellers.append(labeller)
        query_indices = dict(zip(order, first_order, strict=True))
        for i, j, p in comparisons:
            i, j = query_indices[i], query_indices[j]
            votes[min(i, j), max(i, j)].append(p if i < j else 1 - p)
    means = tuple(Comparison(i, j, fmean(values)) for (i, j), values in votes.items())
    names = ", ".join(filter(None, dict.fromkeys(labellers)))
    return first_location, Preference(query, means, names, {"merged": len(labellers)})


def _pack_response(response: Response) -> list[Any]:
    content, details = response
    return [content, details.reasoning, details.tool_calls, details.finished]


def _unpack_response(values: list[Any]) -> Response:
    content, reasoning, tool_calls, finished = values
    return Response(content, ResponseDetails(reasoning, tuple(tool_calls), finished))


def _get_sort_key(packed_response: list[Any]) -> str:
    return json.dumps(packed_response, sort_keys=True)
