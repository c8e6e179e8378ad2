"""Reading a job's sources and splitting them, with every row that is left out counted and named."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlhf.lm.config import DataConfig, get_source_name
from rlhf.lm.data.errors import UnusableRowError
from rlhf.runs.migrations import split_by_prompt_v1
from rlhf.runtime import distributed
from rlhf_data import Example, InputError, Preference, Prompt, Record
from rlhf_data.raters import check_raters
from rlhf_data.records import get_prompt
from rlhf_data.sources import Columns, Ledger, read_prompts, read_with_locations
from rlhf_data.splits import exclude_prompts, split_by_prompt


@dataclass(frozen=True)
class Row:
    """A record, with the origin under which it is reported if it is skipped."""

    record: Record
    ledger: Ledger
    location: int | str
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The extra columns that reward functions receive."""

    @property
    def prompt(self) -> Prompt:
        return get_prompt(self.record)

    def mark_skipped(self, reason: str) -> None:
        """Count this row as skipped for `reason` in its source's ledger."""
        self.ledger.skip_row(self.location, reason)


class RowReader:
    """Reads sources with the column flags `columns`, and keeps the ledger of each."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._ledgers: list[tuple[str, Ledger]] = []

    def read_records(self, sources: Iterable[Any]) -> list[Row]:
        """Read every record of `sources`, each of which is a name or an iterable of dicts."""
        return [
            Row(record, ledger, location)
            for source, ledger in self._open_ledgers(sources)
            for location, record in read_with_locations(source, self.columns, ledger)
        ]

    def read_prompts(
        self, sources: Iterable[Any], column_names: Collection[str] | None = ()
    ) -> list[Row]:
        """Read the prompts of `sources`, with the extra columns `column_names` (None for all)."""
        return [
            Row(Example(row.prompt), ledger, row.location, row.columns)
            for source, ledger in self._open_ledgers(sources)
            for row in read_prompts(source, self.columns, ledger, column_names)
        ]

    def report_counts(self, usable_count: int) -> dict[str, Any]:
        """Print each ledger, and return the totals for a summary.

        Args:
            usable_count: How many items the job has left. With none, `InputError` is raised.
        """
        counts = [ledger.get_counts() for _, ledger in self._ledgers]
        reasons = sum((Counter(count["set_aside"]) for count in counts), Counter[str]())
        if not usable_count:
            causes = "; ".join(f"{count:,} where {reason}" for reason, count in reasons.items())
            raise InputError(f"no row is left for this job: {causes}")
        for name, ledger in self._ledgers if distributed.is_main_process() else ():
            print(f"{name}: {ledger.summary()}")
        totals = {key: sum(count[key] for count in counts) for key in ("read", "used")}
        return totals | {"set_aside": dict(reasons)}

    def _open_ledgers(self, sources: Iterable[Any]) -> Iterator[tuple[Any, Ledger]]:
        for source in sources:
            self._ledgers.append((get_source_name(source), ledger := Ledger()))
            yield source, ledger


def read_split(
    config: DataConfig, read_rows: Callable[[Iterable[Any]], list[Row]], is_legacy: bool = False
) -> tuple[list[Row], list[Row]]:
    """Return training and held-out rows that share no prompt.

    Args:
        config: The sources and the held-out fraction.
        read_rows: Reads a tuple of sources.
        is_legacy: Use the split of run format 1, so that no prompt trained on becomes held out.
    """
    if not config.data:
        raise InputError("--data needs at least one source")
    rows = _exclude_raters(read_rows(config.data), config.without_rater)
    records = [row.record for row in rows]
    if not config.eval_data:
        split = split_by_prompt_v1 if is_legacy else split_by_prompt
        return _partition_rows(rows, split(records, config.held_out)[0])
    held_out = read_rows(config.eval_data)
    training, excluded = _partition_rows(
        rows, exclude_prompts(records, [x.record for x in held_out])
    )
    for row in excluded:
        row.mark_skipped("its prompt is in --eval-data")
    return training, held_out


def map_usable_rows[T](function: Callable[[Row], T], rows: Iterable[Row]) -> list[T]:
    """Apply `function` to each of `rows`, and skip those that raise `UnusableRowError`."""
    results = []
    for row in rows:
        try:
            results.append(function(row))
        except UnusableRowError as error:
            row.mark_skipped(str(error))
    return results


def _partition_rows(rows: Sequence[Row], selected: Iterable[Record]) -> tuple[list[Row], list[Row]]:
    """Return the rows whose record is one of the `selected` objects, and the others."""
    selected_ids = set(map(id, selected))
    return (
        [row for row in rows if id(row.record) in selected_ids],
        [row for row in rows if id(row.record) not in selected_ids],
    )


def _exclude_raters(rows: list[Row], names: Sequence[str]) -> list[Row]:
    if not names:
        return rows
    raters = {row.record.labeller for row in rows if isinstance(row.record, Preference)}
    for joint_name in raters - set(names):
        if not set(names).isdisjoint(joint_name.split(", ")):
            raise InputError(
                f"--without-rater cannot remove one vote from the mean label of {joint_name!r}"
            )
    check_raters(names, raters)

    def check_rater(row: Row) -> Row:
        if isinstance(row.record, Preference) and row.record.labeller in names:
            raise UnusableRowError("its rater is in --without-rater")
        return row

    return map_usable_rows(check_rater, rows)
