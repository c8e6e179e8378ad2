"""Writing the preference file: JSON Lines, one record a line."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rlhf_data.files import atomic_write
from rlhf_data.records import (
    Example,
    Preference,
    Prompt,
    Record,
    ResponseDetails,
    get_prompt,
    get_tools,
)

VERSION = 1
"""The format of a line. Version 1 is the one that needs no `version` key."""


def serialize_record(record: Record) -> dict[str, Any]:
    """Return the JSON object that `rlhf_data.sources.read` parses back into `record`."""
    line = _serialize_prompt(get_prompt(record))
    if isinstance(record, Example):
        if record.response is not None:
            line["completion"] = record.response
        if record.details:
            line |= {key: value for key, (value,) in _serialize_details([record.details]).items()}
        return line
    query = record.query if isinstance(record, Preference) else record
    line["responses"] = list(query.items)
    if query.details:
        line |= _serialize_details(query.details)
    if isinstance(record, Preference):
        line["comparisons"] = [list(comparison) for comparison in record.comparisons]
        if record.labeller:
            line["labeller"] = record.labeller
        if record.audit:
            line["audit"] = dict(record.audit)
    return line


def _serialize_prompt(prompt: Prompt) -> dict[str, Any]:
    """Move the tools from the first message to the top level, where other trainers expect them."""
    if isinstance(prompt, str) or not (tools := get_tools(prompt)):
        return {"prompt": prompt}
    first_message = {key: value for key, value in prompt[0].items() if key != "tools"}
    return {"prompt": [first_message, *prompt[1:]], "tools": tools}


def _serialize_details(details: Sequence[ResponseDetails]) -> dict[str, list[Any]]:
    """Return parallel lists, omitting those in which every value is the default."""
    columns: dict[str, list[Any]] = {}
    if any(detail.reasoning for detail in details):
        columns["reasoning"] = [detail.reasoning for detail in details]
    if any(detail.tool_calls for detail in details):
        columns["tool_calls"] = [list(detail.tool_calls) for detail in details]
    if not all(detail.finished for detail in details):
        columns["finished"] = [detail.finished for detail in details]
    return columns


def write_records(path: Path | str, records: Iterable[Record]) -> int:
    """Write a preference file atomically, and return the number of records.

    Args:
        path: The output file, which is left unchanged if writing fails.
        records: The records, which are streamed.
    """
    record_count, encoder = 0, json.JSONEncoder(ensure_ascii=False, default=str)
    with (
        atomic_write(Path(path)) as temporary_path,
        # A lone surrogate has no UTF-8 encoding, and its backslash escape is valid JSON.
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        for record in records:
            file.write(encoder.encode(serialize_record(record)) + "\n")
            record_count += 1
    return record_count
