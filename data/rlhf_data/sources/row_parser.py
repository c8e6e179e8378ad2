"""Selecting a schema from a source's first rows, and parsing every row with it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from rlhf_data.errors import InputError
from rlhf_data.records import Example, Preference, Query
from rlhf_data.sources import limits
from rlhf_data.sources.cells import truncate_repr
from rlhf_data.sources.column_audit import ColumnAuditor
from rlhf_data.sources.columns import Columns
from rlhf_data.sources.report import Ledger, RowLocation, SkipRowError
from rlhf_data.sources.rows import RawCells, RawRows, Row, SkippedRow, normalize_name
from rlhf_data.sources.schemas.context import CONTEXT_COLUMNS, PromptAssembler
from rlhf_data.sources.schemas.examples import UNPAIRED_LABEL_COLUMNS, UNPAIRED_LABELS
from rlhf_data.sources.schemas.labels import infer_prompt
from rlhf_data.sources.schemas.prompts import PROMPT_COLUMNS, PROMPT_ONLY_COLUMNS
from rlhf_data.sources.schemas.schema import DatasetSchema, ParsedRow
from rlhf_data.sources.unused_text import UnusedTextChecker


class RowParser:
    """Parses the rows of one source, and accounts for its rows and columns in a `Ledger`."""

    def __init__(
        self,
        sample: Sequence[RawCells],
        schemas: Sequence[DatasetSchema],
        columns: Columns,
        ledger: Ledger,
    ) -> None:
        """Select the schema.

        Args:
            sample: The source's first raw rows.
            schemas: The candidates. The first that matches `sample` is selected.
            columns: The user's column flags.
            ledger: Receives the row counts, the column usage and the schema's name.
        """
        self.schemas, self.columns, self.ledger = schemas, columns, ledger
        self.ignored_names = set(map(normalize_name, columns.ignore_columns))
        self.raw_names = {normalize_name(name): str(name) for cells in sample for name in cells}
        self.names = self.raw_names.keys() - self.ignored_names
        self.default_names: Collection[str] = ()
        self.sample = []
        for cells in sample:
            with suppress(InputError):  # `parse_rows` reports it with its location.
                self.sample.append(self._create_row(cells))
        _validate_sample(sample, self.names)
        self.schema = self._select_schema()
        # A row that lacks one of these has a missing value, and not a different schema.
        self.default_names = self.names & {*self.schema.columns, *PROMPT_COLUMNS}
        self.assembler = PromptAssembler(columns, self.sample, self.schema.columns)
        self.auditor = ColumnAuditor(ledger)
        self.text_checker = UnusedTextChecker(self.ignored_names)
        ledger.add_note(f"read as {self.schema.name}")
        if self.schema.has_unpaired_labels and not self.names.isdisjoint(UNPAIRED_LABEL_COLUMNS):
            ledger.add_note(UNPAIRED_LABELS)

    def reserve_data_columns(self, names: Collection[str] | None) -> list[str]:
        """Count `names`, or if None all columns outside the prompt, as used, and return them."""
        if names is None:
            data_names = self.names - self._get_prompt_names()
            names = [raw for name, raw in self.raw_names.items() if name in data_names]
        for name in names:
            if normalize_name(name) not in self.raw_names:
                raise self._create_missing_column_error(name)
            self.auditor.data_names.add(normalize_name(name))
            self.text_checker.exempt_names.add(normalize_name(name))
        return list(names)

    def parse_rows(self, rows: RawRows) -> Iterator[tuple[RowLocation, RawCells, ParsedRow]]:
        """Yield `(location, cells, parsed)` for each usable one of `rows`, and count the others."""
        for location, cells in rows:
            self.ledger.row_count += 1
            try:
                if isinstance(cells, SkippedRow):
                    raise SkipRowError(cells.reason)
                item = self._parse_row(self._create_row(cells))
            except SkipRowError as reason:
                self.ledger.skip_row(location, str(reason))
            except InputError as error:
                raise InputError(f"row {location}: {error}") from error
            else:
                yield location, cells, item

    def _get_prompt_names(self) -> set[str]:
        flags = self.columns.prompt_column, self.columns.input_column, self.columns.system_column
        candidates = [name for name in self.schema.columns[:1] if name in PROMPT_ONLY_COLUMNS]
        candidates += [name for name in (*PROMPT_COLUMNS, "text") if name in self.names]
        prompt_names = [] if self.columns.prompt_column else candidates[:1]
        return {*CONTEXT_COLUMNS, *map(normalize_name, flags), *prompt_names}

    def _create_row(self, cells: RawCells) -> Row:
        row = Row(cells)
        for name in self.ignored_names:
            row.cells.pop(name, None)
        for name in self.default_names:
            if name not in row.cells:
                row.cells[name] = None
        return row

    def _parse_row(self, row: Row) -> ParsedRow:
        if not row.cells.keys() <= self.names:
            self._add_columns(row.cells.keys() - self.names)
        try:
            item = self.assembler.add_context(self.schema.parse(row), row)
        finally:
            self.auditor.record_usage(row)
        if _count_characters(item) > limits.MAX_RECORD_CHARACTERS:
            raise InputError(limits.RECORD_SIZE_ERROR)
        policy = self.schema.text_policy
        if self.schema.infers_prompt and isinstance(item, Preference) and item.query.prompt == "":
            item, policy = infer_prompt(item), "any_text"
        self.text_checker.check_row(row, policy)
        return item

    def _add_columns(self, new_names: set[str]) -> None:
        self.names |= new_names
        if self._select_schema().parse is not self.schema.parse:
            names = truncate_repr(sorted(new_names))
            raise InputError(f"the layout changes here, with the columns {names}")

    def _select_schema(self) -> DatasetSchema:
        for name in filter(None, [self.columns.input_column, self.columns.system_column]):
            if self.names.isdisjoint([normalize_name(name), normalize_name(name).split(".")[0]]):
                raise self._create_missing_column_error(name)
        for schema in self.schemas:
            if schema.matches_names(self.names) and schema.matches_sample(self.sample):
                return schema
        if {"start_a", "start_b"} <= self.names:
            raise InputError(
                "it holds labels of clips: import them with "
                "rlhf convert LABELS.csv STORE --trajectories FILE.npz"
            )
        if self.columns.prompt_column or self.columns.names_responses:
            missing_names = self.schemas[-1].get_missing_columns(self.names)
            raise self._create_missing_column_error(missing_names[0])
        raise InputError(
            f"the columns {truncate_repr(sorted(self.names))} are not a known layout. Name them "
            "prompt, chosen and rejected, say what they mean with --prompt-column, "
            "--response-columns, ..., or leave some out with --ignore-columns (see --help)"
        )

    def _create_missing_column_error(self, name: str) -> InputError:
        names = truncate_repr([raw for key, raw in self.raw_names.items() if key in self.names])
        return InputError(f"it has no column {truncate_repr(name)}, only {names}")


def _validate_sample(sample: Sequence[RawCells], names: Collection[str]) -> None:
    if not sample:
        raise InputError("it is empty: there are no rows")
    is_scored_texts = set(names) == {"text", "score"}
    if len(sample) == 1 and _is_column_oriented(sample[0]) and not is_scored_texts:
        raise InputError(
            'it has an entry for each column, not for each row: in pandas, use orient="records"'
        )


def _is_column_oriented(cells: RawCells) -> bool:
    """Return whether the only row of a source is a whole table, with one entry for each column."""
    if not cells or not all(map(_is_column, cells.values())):
        return False
    row_counts = {len(cell) for cell in cells.values()}
    return len(row_counts) == 1 and 0 not in row_counts


def _is_column(cell: object) -> bool:
    if isinstance(cell, Mapping):
        return all(str(key).isdigit() for key in cell)
    return isinstance(cell, list) and all(isinstance(item, str | int | float) for item in cell)


def _count_characters(item: ParsedRow) -> int:
    body = item.query if isinstance(item, Preference) else item
    if isinstance(body, Query):
        count = sum(map(len, body.items))
    else:
        count = len(body.response or "" if isinstance(body, Example) else body.response.content)
    if isinstance(body.prompt, str):
        return count + len(body.prompt)
    return count + sum([len(message["content"]) for message in body.prompt])
