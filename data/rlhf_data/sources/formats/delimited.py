"""Rows from CSV and TSV files."""

import csv
import re
from collections.abc import Iterator
from itertools import dropwhile
from typing import IO

from rlhf_data.errors import InputError
from rlhf_data.sources import limits
from rlhf_data.sources.formats.options import ReadOptions
from rlhf_data.sources.formats.table import HEADER_SEARCH_ROWS, iter_table_rows, normalize_header
from rlhf_data.sources.rows import RawRows

DIALECT_SAMPLE_CHARACTERS = 10_000
SINGLE_COLUMN_DELIMITER = "\x1f"
"""The ASCII unit separator, which does not occur in text."""


def iter_delimited_rows(file: IO[str], options: ReadOptions) -> RawRows:
    """Yield the rows of a seekable `file`, whose delimiter and quoting are detected.

    The delimiter is detected in the first line that satisfies `options.is_header`, if one does.
    """
    from clevercsv import Detector, Error

    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_CHARACTERS))
    # The header shows the delimiter best: prose and decimal numbers contain many commas.
    sample = file.read(DIALECT_SAMPLE_CHARACTERS)
    headers = (
        line
        for line in sample.splitlines()[: 2 * HEADER_SEARCH_ROWS]
        if options.is_header(normalize_header(re.split('[,;\t|"]', line)))
    )
    header = next(headers, sample)
    try:
        dialect = Detector().detect(header, delimiters=[",", ";", "\t", "|"])
    except Error as error:
        raise InputError(f"not a table of text: {error}") from None
    delimiter = (dialect and dialect.delimiter) or SINGLE_COLUMN_DELIMITER
    if delimiter == "\t" and _has_literal_quotes(file):
        options.ledger.add_note("one row a line, with quotation marks read as text")
        grid = (line.removesuffix("\n").split("\t") for line in _iter_lines(file))
        return iter_table_rows(grid, options.is_header)
    is_padded = f"{delimiter} " in header
    return iter_table_rows(_parse_quoted(file, delimiter, is_padded), options.is_header)


def _has_literal_quotes(file: IO[str]) -> bool:
    """Return whether every line of a TSV file is a whole row, and one is not valid as quoted."""
    tab_counts, has_invalid_quotes = set(), False
    for line in dropwhile(lambda line: "\t" not in line, _iter_lines(file)):
        if line.strip():
            tab_counts.add(line.count("\t"))
        if len(tab_counts) > 1:
            return False
        if '"' in line and not has_invalid_quotes:
            try:
                next(csv.reader([line], delimiter="\t", strict=True))
            except csv.Error:
                has_invalid_quotes = True
    return has_invalid_quotes


def _parse_quoted(file: IO[str], delimiter: str, is_padded: bool) -> Iterator[list[str]]:
    lines = _iter_lines(file)
    row_number = 1
    try:
        for cells in csv.reader(
            lines, delimiter=delimiter, skipinitialspace=is_padded, strict=True
        ):
            if delimiter == "\t" and _contains_other_rows(cells):
                raise csv.Error("it spans lines that look like rows")
            yield cells
            row_number += 1
    except csv.Error as error:
        raise InputError(
            f"row {row_number}: a quotation mark is not closed, or not doubled in its cell: {error}"
        ) from None


def _contains_other_rows(cells: list[str]) -> bool:
    """Return whether a TSV row spans several lines, each with the tab count of a whole row."""
    lines = "\t".join(cells).split("\n")
    tab_count = len(cells) - 1
    return len(lines) > 1 and all(line.strip("\t").count("\t") == tab_count for line in lines)


def _iter_lines(file: IO[str]) -> Iterator[str]:
    """Yield the lines of `file` from its start."""
    file.seek(0)
    while line := file.readline(limits.MAX_RECORD_CHARACTERS + 1):
        if len(line) > limits.MAX_RECORD_CHARACTERS:
            raise InputError(limits.RECORD_SIZE_ERROR)
        yield line
