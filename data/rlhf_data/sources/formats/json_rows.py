"""Rows from JSON Lines or a JSON array, decoded incrementally."""

import json
import re
from typing import IO, Any

from rlhf_data.errors import InputError
from rlhf_data.sources import limits
from rlhf_data.sources.cells import truncate_repr
from rlhf_data.sources.rows import RawRows

CHUNK_CHARACTERS = 1 << 18
WHITESPACE = re.compile(r"[\s\ufeff]*")  # Concatenated files keep their byte-order marks.
MAX_TOKEN_CHARACTERS = 12
"""The longest token other than a string that a chunk boundary can split: two \\u escapes."""


def iter_json_rows(file: IO[str]) -> RawRows:
    """Yield the objects in `file` with their line numbers, or an array's with their positions."""
    cursor = _JsonCursor(file)
    if not cursor.consume_character("["):
        while cursor.peek():
            yield cursor.line_number, cursor.read_object()
        return
    row_count = 0
    while not cursor.consume_character("]"):
        row_count += 1
        yield row_count, cursor.read_object()
        if not cursor.consume_character(",") and cursor.peek() != "]":
            raise cursor.create_error("not valid JSON: expecting ',' or ']'")
    if cursor.peek():
        raise cursor.create_error("not valid JSON: there is more after the array")


class _JsonCursor:
    """A position in a file, of which only the chunk that is being decoded is in memory."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.decoder = json.JSONDecoder(strict=False, object_pairs_hook=_create_object)
        self.buffer = ""
        self.offset = 0
        self.line_number = 1

    def peek(self) -> str:
        """Skip whitespace and return the next character, or "" at the end of the file."""
        while True:
            if whitespace := WHITESPACE.match(self.buffer, self.offset):
                self._advance_to(whitespace.end())
            if self.offset < len(self.buffer) or not self._read_chunk():
                return self.buffer[self.offset : self.offset + 1]

    def consume_character(self, character: str) -> bool:
        if is_next := self.peek() == character:
            self.offset += 1
        return is_next

    def read_object(self) -> dict[str, Any]:
        if not (self.buffer.startswith("{", self.offset) or self.peek() == "{"):
            excerpt = self.buffer[self.offset : self.offset + 30]
            actual = truncate_repr(excerpt) if excerpt else "the end"
            raise self.create_error(f"expecting a JSON object, but found {actual}")
        value, end = self._decode_value()
        start, max_depth = self.offset, limits.MAX_NESTING_DEPTH
        if end - start > limits.MAX_RECORD_CHARACTERS:
            raise self.create_error(limits.RECORD_SIZE_ERROR)
        bracket_count = self.buffer.count("[", start, end) + self.buffer.count("{", start, end)
        if bracket_count > max_depth and _compute_depth(value) > max_depth:
            raise self.create_error(limits.NESTING_DEPTH_ERROR)
        self._advance_to(end)
        return value

    def create_error(self, cause: str) -> InputError:
        return InputError(f"line {self.line_number}: {cause}")

    def _decode_value(self) -> tuple[dict[str, Any], int]:
        while True:
            try:
                return self.decoder.raw_decode(self.buffer, self.offset)
            except json.JSONDecodeError as error:
                is_near_end = error.pos >= len(self.buffer) - MAX_TOKEN_CHARACTERS
                is_truncated = is_near_end or "Unterminated" in error.msg
                if is_truncated and len(self.buffer) - self.offset > limits.MAX_RECORD_CHARACTERS:
                    raise self.create_error(limits.RECORD_SIZE_ERROR) from None
                if not (is_truncated and self._read_chunk()):
                    cause = error.msg.removesuffix(" at")
                    raise self.create_error(f"the record is not valid JSON: {cause}") from None
            except RecursionError:
                raise self.create_error(limits.NESTING_DEPTH_ERROR) from None
            except ValueError as error:
                raise self.create_error(str(error)) from None

    def _advance_to(self, offset: int) -> None:
        self.line_number += self.buffer.count("\n", self.offset, offset)
        self.offset = offset

    def _read_chunk(self) -> bool:
        """At least double the unread text, so that a long record is decoded O(log n) times."""
        chunk = self.file.read(max(CHUNK_CHARACTERS, len(self.buffer) - self.offset))
        self.buffer, self.offset = self.buffer[self.offset :] + chunk, 0
        return bool(chunk)


def _create_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise InputError(f"a key is repeated among {truncate_repr([key for key, _ in pairs])}")
    return members


def _compute_depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            child for item in level for child in (item.values() if isinstance(item, dict) else item)
        ]
    return depth
