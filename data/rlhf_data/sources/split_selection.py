"""Selecting one split of a source, so that training and test rows are never mixed."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.sources import limits
from rlhf_data.sources.cells import normalize_code, truncate_repr
from rlhf_data.sources.formats.options import ReadOptions
from rlhf_data.sources.rows import RawRows, SkippedRow, normalize_name

SPLIT_NAME = re.compile(
    r"(?<![a-z])(train|test|valid(?:ation)?|val|dev|eval(?:uation)?)"
    r"(?:ing)?(?:data)?(?:set|split)?(?![a-z])"
)
SPLIT_COLUMN = "split"


@lru_cache(maxsize=256)
def find_split_name(text: str) -> str:
    """Return the last split name in `text`, as in `train.csv`, `testset` or `hhTrain`, or ""."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return str((SPLIT_NAME.findall(words) or [""])[-1])


def select_default_split(splits: Sequence[str]) -> str:
    """Return "train" or the only one of `splits`, and raise `InputError` if there is neither."""
    if len(splits) > 1 and "train" not in splits:
        raise _create_choice_error(splits)
    return "train" if "train" in splits else splits[0]


def filter_split_column(rows: RawRows, requested_split: str, options: ReadOptions) -> RawRows:
    """Replace the rows whose `split` column names another split with `SkippedRow`s.

    Args:
        rows: Passed through if the first ones have no `split` column.
        requested_split: The split to keep. If empty, the default split of the first rows is
            selected, and rows whose value is no split name are kept.
        options: Its `columns.ignore_columns` can exclude the `split` column.
    """
    sample = list(islice(rows, limits.SAMPLE_ROW_COUNT))
    names = {name for _, cells in sample for name in cells if normalize_name(name) == SPLIT_COLUMN}
    if not names or SPLIT_COLUMN in map(normalize_name, options.columns.ignore_columns):
        if requested_split:
            raise InputError(f"it has no subset or split {truncate_repr(requested_split)}")
        yield from chain(sample, rows)
        return

    def get_value(cells: Mapping[str, Any]) -> str:
        return next((normalize_code(cells[name]) for name in names if name in cells), "")

    sample_splits = sorted({find_split_name(get_value(cells)) for _, cells in sample} - {""})
    selected = normalize_code(requested_split)
    if not selected and sample_splits:
        selected = select_default_split(sample_splits)
    for location, cells in chain(sample, rows):
        value = get_value(cells)
        split = find_split_name(value)
        selected = selected or split
        is_unfiltered = isinstance(cells, SkippedRow) or not (split or requested_split)
        if is_unfiltered or selected in (value, split):
            yield location, cells
        elif requested_split or selected == "train":
            yield location, SkippedRow(f"its split is not {selected!r}", cells)
        else:
            raise _create_choice_error([selected, split])
    if selected:
        options.ledger.record_column(min(names), is_used=True)


def _create_choice_error(splits: Sequence[str]) -> InputError:
    return InputError(
        f"choose one of the splits {list(splits)} with --split or a suffix, such as :{splits[0]}"
    )
