"""Tables of clip labels, in which a clip is a range of rows of a trajectory file."""

import csv
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rlhf_data.errors import InputError
from rlhf_data.records import Comparison
from rlhf_data.sources import limits
from rlhf_data.sources.cells import normalize_code, parse_number, parse_text, truncate_repr
from rlhf_data.sources.columns import Columns
from rlhf_data.sources.formats.options import ReadOptions
from rlhf_data.sources.reader import guard_source
from rlhf_data.sources.report import Ledger, SkipRowError
from rlhf_data.sources.resolve import iter_source_rows
from rlhf_data.sources.rows import Row, SkippedRow

REQUIRED_COLUMNS = ("start_a", "start_b", "length", "probability_a")
OPTIONAL_COLUMNS = ("length_b", "ranking", "labeller")
DEFAULT_LABELLER = "imported"


class StepRange(NamedTuple):
    start: int
    length: int


@dataclass
class ClipLabel:
    """One labeller's `comparisons`, whose indices refer to `clips`."""

    labeller: str
    clips: list[StepRange] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)

    def add_comparison(self, first: StepRange, second: StepRange, p: float) -> None:
        """Record that `first` is better than `second` with probability `p`."""
        self.clips += [clip for clip in (first, second) if clip not in self.clips]
        if len(self.clips) > limits.MAX_RESPONSES:
            raise InputError(f"a ranking is over the limit of {limits.MAX_RESPONSES} clips")
        self.comparisons.append(Comparison(self.clips.index(first), self.clips.index(second), p))


def read_clip_labels(
    source: str, valid_steps: range, columns: Columns, ledger: Ledger
) -> list[ClipLabel]:
    """Read a table of comparisons. Rows with the same `ranking` and `labeller` form one label.

    Args:
        source: A table in any format that `read` accepts.
        valid_steps: The step indices that a clip may cover.
        columns: Only its `encoding` and `split` may be set.
        ledger: Receives the read report.
    """
    if columns != Columns(encoding=columns.encoding, split=columns.split):
        raise InputError(
            f"clip labels need the columns {', '.join(REQUIRED_COLUMNS)}: "
            "of the flags that describe a source, only --encoding and --split apply"
        )
    labels: dict[object, ClipLabel] = {}
    with guard_source(source, ledger):
        for location, cells in iter_source_rows(source, ReadOptions(_is_header, columns, ledger)):
            ledger.row_count += 1
            try:
                if isinstance(cells, SkippedRow):
                    raise SkipRowError(cells.reason)
                row = Row(cells)
                for name, raw_name in zip(row.cells, row.raw_names, strict=True):
                    ledger.record_column(raw_name, name in REQUIRED_COLUMNS + OPTIONAL_COLUMNS)
                comparison = _parse_comparison(row, valid_steps)
                labeller = _parse_labeller(row["labeller"])
                key = normalize_code(row["ranking"]) or ledger.row_count, labeller
                labels.setdefault(key, ClipLabel(labeller)).add_comparison(*comparison)
            except SkipRowError as reason:
                ledger.skip_row(location, str(reason))
            except InputError as error:
                raise InputError(f"row {location}: {error}") from error
    return list(labels.values())


def write_clip_labels(path: Path, labels: Sequence[ClipLabel]) -> None:
    """Write `labels` to the CSV file `path`, with only the optional columns that they need."""
    rows = [
        {
            "start_a": label.clips[i].start,
            "start_b": label.clips[j].start,
            "length": label.clips[i].length,
            "probability_a": str(p).removesuffix(".0"),
            "length_b": label.clips[j].length != label.clips[i].length and label.clips[j].length,
            "ranking": len(label.comparisons) > 1 and number,
            "labeller": label.labeller != DEFAULT_LABELLER and label.labeller,
        }
        for number, label in enumerate(labels, 1)
        for i, j, p in label.comparisons
    ]
    names = [*REQUIRED_COLUMNS, *(name for name in OPTIONAL_COLUMNS if any(r[name] for r in rows))]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(names)
        writer.writerows(
            ["" if row[name] is False else row[name] for name in names] for row in rows
        )


def _is_header(names: Collection[str]) -> bool:
    return set(REQUIRED_COLUMNS) <= set(names)


def _parse_comparison(row: Row, valid_steps: range) -> tuple[StepRange, StepRange, float]:
    if missing_names := [name for name in REQUIRED_COLUMNS if name not in row]:
        raise InputError(
            f"it has no column {', '.join(missing_names)}, only {truncate_repr([*row.raw_names])}"
        )
    length_b_name = "length" if parse_number(row["length_b"]) is None else "length_b"
    first = _parse_step_range(row, "start_a", "length", valid_steps)
    second = _parse_step_range(row, "start_b", length_b_name, valid_steps)
    if not 0 <= (p := _parse_required_number(row, "probability_a")) <= 1:
        raise InputError(f"probability_a ({p:g}) must be from 0 to 1")
    if first == second:
        raise SkipRowError("it compares a clip with itself")
    return first, second, p


def _parse_step_range(row: Row, start_name: str, length_name: str, valid_steps: range) -> StepRange:
    start, length = (_parse_required_number(row, name) for name in (start_name, length_name))
    for name, value, minimum in (start_name, start, valid_steps.start), (length_name, length, 1):
        if value < minimum or not value.is_integer():
            raise InputError(f"{name} ({value:.15g}) must be an integer of at least {minimum}")
    if start + length > valid_steps.stop:
        raise InputError(
            f"{start_name} ({start:.15g}) + {length_name} ({length:.15g}) exceeds the "
            f"{valid_steps.stop} steps of the trajectories, whose indices start at 0"
        )
    return StepRange(int(start), int(length))


def _parse_required_number(row: Row, name: str) -> float:
    try:
        number = parse_number(row[name])
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if number is None:
        raise SkipRowError(f"{name} is missing or NaN")
    return number


def _parse_labeller(value: Any) -> str:
    return DEFAULT_LABELLER if value in (None, "") else parse_text(value, "the labeller")
