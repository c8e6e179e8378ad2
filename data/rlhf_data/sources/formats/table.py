"""Rows from a sheet's grid. Every cell is a string, so "None" and "007" are preserved."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from rlhf_data.errors import InputError
from rlhf_data.sources.cells import NonTextCell, truncate_repr
from rlhf_data.sources.formats.options import HeaderPredicate
from rlhf_data.sources.rows import RawRows, SkippedRow, normalize_name

type Grid = Iterable[Sequence[str]]
type NumberedLine = tuple[int, Sequence[str]]

HEADER_SEARCH_ROWS = 20
SERIALIZED_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content|from)["']\s*:""")
FORMULA_ERRORS = {
    error: NonTextCell(error, "is a spreadsheet error such as #NAME?")
    for error in (
        *("#NAME?", "#N/A", "#REF!", "#VALUE!", "#DIV/0!"),
        *("#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    )
}
"""Spreadsheets evaluate text that starts with =, + or -, and export the error in its place."""


def normalize_header(cells: Iterable[str]) -> set[str]:
    """Return the non-blank `cells` of a header line as normalized column names."""
    return {normalize_name(cell) for cell in cells if cell.strip()}


def has_header(grid: Grid, is_header: HeaderPredicate) -> bool:
    """Return whether one of the first non-empty lines of `grid` satisfies `is_header`."""
    return _find_header(islice(_iter_nonempty(grid), HEADER_SEARCH_ROWS), is_header) is not None


def iter_table_rows(grid: Grid, is_header: HeaderPredicate) -> RawRows:
    """Yield the rows of `grid` below its header, and earlier lines as `SkippedRow`s.

    The header is the first line that satisfies `is_header`, or else the widest line, among the
    first `HEADER_SEARCH_ROWS` non-empty lines.
    """
    lines = _iter_nonempty(grid)
    if not (first_lines := list(islice(lines, HEADER_SEARCH_ROWS))):
        return
    widest_line = max(first_lines, key=lambda line: sum(map(bool, line[1])))
    header_number, header = _find_header(first_lines, is_header) or widest_line
    names = [name.strip() for name in header]
    if len(empty_row := dict.fromkeys(filter(None, names))) < sum(map(bool, names)):
        raise InputError(
            f"row {header_number}: two columns have the same name: {truncate_repr(names)}"
        )
    names = [name or f"unnamed_{number}" for number, name in enumerate(names, 1)]
    for number, cells in chain(first_lines, lines):
        if number < header_number:
            yield number, SkippedRow("it is above the header")
        elif number > header_number and cells == header:
            yield number, SkippedRow("it repeats the header")
        elif number > header_number:
            _validate_cells(number, cells, len(names))
            pairs = zip(names, cells, strict=False)
            values = {name: FORMULA_ERRORS.get(cell, cell) for name, cell in pairs if cell}
            yield number, empty_row | values


def _validate_cells(row_number: int, cells: Sequence[str], column_count: int) -> None:
    if any(map(str.strip, cells[column_count:])):
        raise InputError(
            f"row {row_number} has more cells than the header's {column_count}: "
            "name the column, or put quotation marks around text that contains the delimiter"
        )
    if any(map(SERIALIZED_MESSAGES.match, cells)):
        raise InputError(
            f"row {row_number} has messages in a cell, which holds only text: "
            "save the table as JSON Lines or Parquet"
        )


def _iter_nonempty(grid: Grid) -> Iterator[NumberedLine]:
    return ((number, cells) for number, cells in enumerate(grid, 1) if any(map(str.strip, cells)))


def _find_header(lines: Iterable[NumberedLine], is_header: HeaderPredicate) -> NumberedLine | None:
    return next((line for line in lines if is_header(normalize_header(line[1]))), None)
