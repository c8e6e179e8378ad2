"""A row of a source, which records the columns that are read from it."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.sources.cells import truncate_repr
from rlhf_data.sources.report import RowLocation

type RawCells = Mapping[str, Any]
type RawRows = Iterator[tuple[RowLocation, RawCells]]
"""Rows as their file format gives them, with their locations."""


class SkippedRow(dict[str, Any]):
    """A raw row with `cells` that is skipped for `reason` without being parsed."""

    def __init__(self, reason: str, cells: Mapping[str, Any] | None = None) -> None:
        super().__init__(cells or {})
        self.reason = reason


@lru_cache(maxsize=4096)
def normalize_name(name: object) -> str:
    """Return the column `name` without case or spacing: " Response A" becomes `response_a`."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


@lru_cache(maxsize=256)
def _normalize_names(names: tuple[object, ...]) -> tuple[str, ...]:
    normalized = tuple(map(normalize_name, names))
    if len(set(normalized)) < len(names):
        raise InputError(f"two columns differ only in case or spacing: {truncate_repr([*names])}")
    return normalized


class Row:
    """Cells by normalized name. `a.b` is the key `b` of the object `a`, or of each item of `a`."""

    def __init__(self, raw_cells: Mapping[str, Any]) -> None:
        """Raise `InputError` if two names in `raw_cells` differ only in case or spacing."""
        self.raw_names = tuple(raw_cells)
        self.cells = dict(zip(_normalize_names(self.raw_names), raw_cells.values(), strict=True))
        self.accessed: dict[str, Any] = {}
        """The names that were read with `[]`, and their values. They count as used columns."""

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def __getitem__(self, name: str) -> Any:
        """Return the cell `name`, or None if there is none, and record the column as used."""
        name = normalize_name(name)
        value = self.accessed[name] = self.peek(name)
        return value

    def peek(self, name: str) -> Any:
        """Return the cell with the normalized `name`, without recording the column as used."""
        if name in self.cells or "." not in name:
            return self.cells.get(name)
        outer_name, _, inner_name = name.partition(".")
        value = self.cells.get(outer_name)
        if isinstance(value, list):
            return [_get_nested(item, inner_name) for item in value]
        return _get_nested(value, inner_name)

    def is_accessed(self, name: str) -> bool:
        """Return whether the cell with the normalized `name`, or a key inside it, was read."""
        return name in self.accessed or any(key.startswith(f"{name}.") for key in self.accessed)

    def get_first(self, *names: str) -> Any:
        """Return the first of the cells `names` that is not None."""
        for name in names:
            if self.peek(name) is not None:
                return self[name]
        return None


def _get_nested(value: Any, name: str) -> Any:
    return Row(value).peek(name) if isinstance(value, Mapping) else None
