"""Rows from xlsx workbooks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.sources.cells import NonTextCell, truncate_repr
from rlhf_data.sources.formats.options import ReadOptions
from rlhf_data.sources.formats.table import has_header, iter_table_rows
from rlhf_data.sources.rows import RawRows

MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
XML_CHUNK_BYTES, XML_OVERLAP_BYTES = 1 << 20, 256
FORMATTED_VALUE_REASON = "is a formatted number or date: format its column as Text and retype it"


def iter_workbook_rows(path: Path, options: ReadOptions, sheet_name: str = "") -> RawRows:
    """Yield the rows of one sheet of a workbook.

    Args:
        path: The xlsx file.
        options: Its `is_header` identifies the header line.
        sheet_name: If empty, the only sheet, or the only one with a known header, is read.
    """
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        names = [sheet_name] if sheet_name else list(sheets)
        if len(names) > 1:
            names = [
                name for name in names if has_header(_iter_grid(sheets[name]), options.is_header)
            ]
        if len(names) != 1 or names[0] not in sheets:
            raise InputError(
                f"choose one of the sheets {truncate_repr(list(sheets))} as {path.name}:SHEET"
            )
        if other_names := [name for name in sheets if name not in names]:
            options.ledger.add_note(f"sheet {names[0]!r}, and not {truncate_repr(other_names)}")
        yield from iter_table_rows(_iter_grid(sheets[names[0]]), options.is_header)


def _iter_grid(sheet: Any) -> Iterator[list[str]]:
    """Yield each row's cells. A merged cell's value is repeated in every non-empty row it spans."""
    sheet.reset_dimensions()  # Some programs record too small a size, which would hide rows.
    merged_ranges = _find_merged_ranges(sheet)
    merged_values: dict[int, tuple[int, str]] = {}  # Column index -> last row number and value.
    for row_number, cells in enumerate(sheet.iter_rows(), 1):
        values = [_format_cell(cell) for cell in cells]
        for index, last_row_number in merged_ranges.get(row_number, ()):
            if index < len(values):
                merged_values[index] = last_row_number, values[index]
        for index, (last_row_number, value) in merged_values.items():
            if row_number <= last_row_number and any(values):
                values += [""] * (index + 1 - len(values))
                values[index] = value
        yield values


def _find_merged_ranges(sheet: Any) -> dict[int, set[tuple[int, int]]]:
    """Return the column index and last row number of each merged range, by its first row number.

    openpyxl exposes merged ranges only when it loads a whole sheet into memory, so this scans the
    sheet's XML.
    """
    from openpyxl.utils import range_boundaries

    ranges: dict[int, set[tuple[int, int]]] = defaultdict(set)
    with sheet._get_source() as xml:
        window = b""
        while chunk := xml.read(XML_CHUNK_BYTES):
            window = window[-XML_OVERLAP_BYTES:] + chunk
            for reference in MERGED_RANGE.findall(window):
                column_number, first_row, _, last_row = range_boundaries(reference.decode())
                ranges[first_row].add((column_number - 1, last_row))
    return ranges


def _format_cell(cell: Any) -> str:
    """Return the cell's text, as a `NonTextCell` if the spreadsheet displays something else."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        text, plain_formats = str(value).removesuffix(" 00:00:00"), ["yyyy-mm-dd"]
    else:
        text, plain_formats = str(value), ["general", "@", *(["0"] if type(value) is int else [])]
    is_plain = cell.number_format.lower().replace("\\", "") in plain_formats
    return text if is_plain else NonTextCell(text, FORMATTED_VALUE_REASON)
