"""The read report: every row is used or skipped, and every column is used or ignored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

type RowLocation = int | str
"""A row number as an editor shows it, prefixed with the file name if there are several files."""

MAX_LISTED_COLUMNS = 30


class SkipRowError(Exception):
    """Skips a row. The message is the reason, and is the same for all rows with that cause.

    A value that contradicts the schema raises `InputError` instead and stops the read, since it
    suggests that the other rows are parsed incorrectly too.
    """


@dataclass
class Ledger:
    """The read report, which is updated as a source is read."""

    row_count: int = 0
    skipped_rows: dict[str, list[RowLocation]] = field(default_factory=dict)
    """The rows that were skipped, by reason."""
    column_usage: dict[str, bool] = field(default_factory=dict)
    """Whether each column was used in any row. A nested key is named `column.key`."""
    notes: list[str] = field(default_factory=list)
    """What the reader inferred, such as the schema, the split and the encoding."""

    @property
    def used_row_count(self) -> int:
        return self.row_count - sum(map(len, self.skipped_rows.values()))

    @property
    def used_columns(self) -> list[str]:
        return [name for name, is_used in self.column_usage.items() if is_used]

    @property
    def ignored_columns(self) -> list[str]:
        return [name for name, is_used in self.column_usage.items() if not is_used]

    def skip_row(self, location: RowLocation, reason: str) -> None:
        """Count the row at `location` as skipped for `reason`."""
        self.skipped_rows.setdefault(reason, []).append(location)

    def record_column(self, name: str, is_used: bool) -> None:
        """Record that a row has the column `name`. It counts as used if `is_used` in any row."""
        self.column_usage[name] = is_used or self.column_usage.get(name, False)

    def add_note(self, note: str) -> None:
        """Append `note` to the report, unless it is already there."""
        if note not in self.notes:
            self.notes.append(note)

    def summary(self, max_locations: int | None = 5) -> str:
        """Return the totals, a line for each reason to skip rows, and the columns.

        Args:
            max_locations: The number of rows to list for each reason, or None for all.
        """
        total, used = self.row_count, self.used_row_count
        totals = f"{total:,} rows read = {used:,} used + {total - used:,} set aside"
        lines = [f"{totals} ({'; '.join(self.notes)})" if self.notes else totals]
        for reason, locations in self.skipped_rows.items():
            noun = "rows" if len(locations) > 1 else "row"
            listed = _join_truncated(locations, max_locations)
            lines.append(f"  {len(locations):,} set aside, {reason}: {noun} {listed}")
        for usage, names in [("used", self.used_columns), ("ignored", self.ignored_columns)]:
            if names:
                lines.append(f"  columns {usage}: {_join_truncated(names, MAX_LISTED_COLUMNS)}")
        return "\n".join(map(escape_unprintable, lines))

    def get_counts(self) -> dict[str, Any]:
        """Return the row counts, with those skipped by reason, and the columns as JSON values."""
        return {
            "read": self.row_count,
            "used": self.used_row_count,
            "set_aside": {reason: len(rows) for reason, rows in self.skipped_rows.items()},
            "used_columns": self.used_columns,
            "ignored_columns": self.ignored_columns,
        }


def _join_truncated(values: Sequence[object], max_count: int | None) -> str:
    listed = values[:max_count]
    return ", ".join(map(str, listed)) + (", ..." if len(listed) < len(values) else "")


def escape_unprintable(text: str) -> str:
    """Return `text` on one line, with control characters replaced by backslash escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
