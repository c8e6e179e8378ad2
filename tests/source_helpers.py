"""Helpers for the tests of `rlhf_data.sources`."""

import json

from rlhf_data.sources import Columns, Ledger, read


def create_user_turn(content, **fields):
    return {"role": "user", "content": content, **fields}


def create_assistant_turn(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def create_system_turn(content):
    return {"role": "system", "content": content}


def read_one(row, **flags):
    (record,) = read([row], Columns(**flags))
    return record


def read_with_report(source, **flags):
    ledger = Ledger()
    return list(read(source, Columns(**flags), ledger)), ledger


def write_file(path, content):
    """Write bytes, text, or a list of rows as JSON Lines, and return `path`."""
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
