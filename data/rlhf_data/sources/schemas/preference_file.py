"""The preference file, which `rlhf_data.export` writes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.export import VERSION
from rlhf_data.records import Comparison, Preference, Query, ResponseDetails
from rlhf_data.sources.cells import (
    normalize_code,
    parse_list,
    parse_number,
    parse_text,
    truncate_repr,
)
from rlhf_data.sources.rows import Row
from rlhf_data.sources.schemas.labels import create_text_query, parse_rater
from rlhf_data.sources.schemas.prompts import parse_prompt
from rlhf_data.sources.schemas.tools import parse_tool_calls

DETAIL_COLUMNS = ("reasoning", "tool_calls", "finished")


def parse_preference_line(row: Row) -> Preference | Query:
    """Parse a `row` of a preference file. One with no comparisons gives a `Query`."""
    if normalize_code(row["version"]) not in ("", str(VERSION)):
        version = truncate_repr(row["version"])
        raise InputError(f"the record has version {version}, and this release reads {VERSION}")
    prompt = parse_prompt(row["prompt"])
    query = create_text_query(prompt, parse_list(row["responses"], "the responses"))
    if not row.cells.keys().isdisjoint(DETAIL_COLUMNS):
        lists = [_get_parallel_list(row, name, len(query.items)) for name in DETAIL_COLUMNS]
        query = replace(query, details=tuple(map(parse_details, *lists, strict=True)))
    if row["comparisons"] in (None, []):
        return query
    comparisons = tuple(map(_parse_comparison, parse_list(row["comparisons"], "the comparisons")))
    audit = row["audit"] or {}
    audit = audit if isinstance(audit, Mapping) else {"note": audit}
    return Preference(query, comparisons, parse_rater(row["labeller"]), audit)


def parse_details(reasoning: Any, tool_calls: Any, finished: Any) -> ResponseDetails:
    """Return a response's details from the cells `reasoning`, `tool_calls` and `finished`.

    A cell that is None gives the default.
    """
    return ResponseDetails(
        parse_text(reasoning or "", "the reasoning"),
        tuple(parse_tool_calls(tool_calls)),
        normalize_code(finished) != "false",
    )


def _get_parallel_list(row: Row, name: str, response_count: int) -> list[Any]:
    """Return the list in the column `name`. Any other value there is the user's own key."""
    if not isinstance(row.peek(name), list):
        return [None] * response_count
    if len(values := row[name]) != response_count:
        raise InputError(f"there are {response_count} responses but {len(values)} items in {name}")
    return values


def _parse_comparison(triple: object) -> Comparison:
    if isinstance(triple, list | tuple) and len(triple) == 3:
        i, j, p = map(parse_number, triple)
        if i is not None and j is not None and p is not None and i % 1 == j % 1 == 0:
            return Comparison(int(i), int(j), p)
    raise InputError(f"a comparison is [index, index, probability], not {truncate_repr(triple)}")
