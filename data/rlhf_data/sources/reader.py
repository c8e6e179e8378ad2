"""The entry points: from a source to records, or to prompts with their data columns."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.records import Example, Preference, Prompt, Record
from rlhf_data.sources import limits
from rlhf_data.sources.columns import Columns
from rlhf_data.sources.formats.options import ReadOptions
from rlhf_data.sources.grouping import LocatedRecords, merge_votes, rank_ratings
from rlhf_data.sources.report import Ledger, RowLocation, escape_unprintable
from rlhf_data.sources.resolve import Source, iter_source_rows
from rlhf_data.sources.row_parser import RowParser
from rlhf_data.sources.rows import RawRows, Row, normalize_name
from rlhf_data.sources.schemas.flagged import get_flagged_schemas
from rlhf_data.sources.schemas.registry import get_prompt_schemas, get_record_schemas
from rlhf_data.sources.schemas.schema import DatasetSchema

DEFAULT_COLUMNS = Columns()


@dataclass(frozen=True)
class PromptRow:
    """A prompt with the unparsed cells of its row's data columns."""

    prompt: Prompt
    columns: dict[str, Any]
    location: RowLocation = 0


def read(
    source: Source, columns: Columns = DEFAULT_COLUMNS, ledger: Ledger | None = None
) -> Iterator[Record]:
    """Stream the records of a source.

    Labelled rows give a `Preference`, unlabelled responses a `Query`, and the rest an `Example`.

    Args:
        source: A file, directory, store or hub name, where `NAME:test` selects a split; or an
            iterable of dicts, such as a `datasets.Dataset`.
        columns: The meaning of the columns, if the source has no known schema.
        ledger: Receives the read report, which is complete once the iterator is exhausted.
    """
    return (record for _, record in read_with_locations(source, columns, ledger))


def read_rows(
    rows: Iterable[Mapping[str, Any]],
    columns: Columns = DEFAULT_COLUMNS,
    ledger: Ledger | None = None,
) -> Iterator[Record]:
    """Stream the records of `rows`, an iterable of dicts. See `read` for `columns` and `ledger`."""
    return read(rows, columns, ledger)


def read_with_locations(
    source: Source, columns: Columns = DEFAULT_COLUMNS, ledger: Ledger | None = None
) -> LocatedRecords:
    """Yield `(location, record)` from `source`. See `read` for `columns` and `ledger`.

    A grouped record has its first row's location.
    """
    ledger = ledger or Ledger()
    schemas = get_flagged_schemas(columns) or get_record_schemas()
    with _open_source(source, schemas, columns, ledger) as (parser, rows):
        items = ((location, item) for location, _, item in parser.parse_rows(rows))
        records = rank_ratings(items, ledger)
        yield from merge_votes(records) if columns.merge_votes else records


def read_prompts(
    source: Source,
    columns: Columns = DEFAULT_COLUMNS,
    ledger: Ledger | None = None,
    column_names: Collection[str] | None = (),
) -> Iterator[PromptRow]:
    """Stream one prompt for each row of a source of any known schema, or of prompts with data.

    A row of plain text is its own prompt. Duplicate prompts are kept.

    Args:
        source: See `read`.
        columns: See `read`.
        ledger: See `read`.
        column_names: The columns to return unparsed in `PromptRow.columns`, where a row that lacks
            one has None. If None, all columns that are not part of the prompt.
    """
    schemas = get_flagged_schemas(columns) or get_prompt_schemas()
    with _open_source(source, schemas, columns, ledger or Ledger()) as (parser, rows):
        names = parser.reserve_data_columns(column_names)
        for location, cells, item in parser.parse_rows(rows):
            prompt = item.query.prompt if isinstance(item, Preference) else item.prompt
            if isinstance(item, Example):
                prompt = prompt or item.response or ""
            row = Row(cells)
            values = {name: row.peek(normalize_name(name)) for name in names}
            yield PromptRow(prompt, values, location)


@contextmanager
def _open_source(
    source: Source, schemas: Sequence[DatasetSchema], columns: Columns, ledger: Ledger
) -> Iterator[tuple[RowParser, RawRows]]:
    """Yield a parser and the source's rows, and name the source in any error."""
    ignored_names = set(map(normalize_name, columns.ignore_columns))

    def is_header(names: Collection[str]) -> bool:
        return any(schema.matches_names(set(names) - ignored_names) for schema in schemas)

    with guard_source(source, ledger):
        rows = iter_source_rows(source, ReadOptions(is_header, columns, ledger))
        sample = list(islice(rows, limits.SAMPLE_ROW_COUNT))
        parser = RowParser([cells for _, cells in sample], schemas, columns, ledger)
        yield parser, chain(sample, rows)


@contextmanager
def guard_source(source: Source, ledger: Ledger) -> Iterator[None]:
    """Name `source` in any error of the block, and refuse it if `ledger` gains no used row."""
    initial_used_count = ledger.used_row_count
    try:
        yield
        if ledger.used_row_count == initial_used_count:
            report = "; ".join(map(str.strip, ledger.summary().splitlines()))
            raise InputError(f"it has no usable row. {report}")
    except (InputError, OSError, sqlite3.Error) as error:
        if not isinstance(source, str | PathLike):
            raise
        raise InputError(escape_unprintable(f"cannot read {source}: {error}")) from error
