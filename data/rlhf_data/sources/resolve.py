"""Resolving a source to rows: a file, directory, store, hub data set or Python iterable."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.export import serialize_record
from rlhf_data.records import Record
from rlhf_data.sources.directories import iter_archive_rows, iter_directory_rows
from rlhf_data.sources.formats.arrow import remove_struct_padding
from rlhf_data.sources.formats.dispatch import EXTENSIONS, get_extension, iter_file_rows
from rlhf_data.sources.formats.options import ReadOptions, wrap_library_errors
from rlhf_data.sources.report import Ledger
from rlhf_data.sources.rows import RawRows
from rlhf_data.sources.split_selection import filter_split_column, select_default_split
from rlhf_data.store import DATABASE, Store

type Source = str | PathLike[str] | Iterable[Mapping[str, Any]]
"""A path or hub name with optional `:SUFFIX`es, or rows such as a `datasets.Dataset`."""


def iter_source_rows(source: Source, options: ReadOptions) -> RawRows:
    """Yield the rows of `source`. Rows of any split but the selected one are `SkippedRow`s.

    A suffix of `source`, or else `options.columns.split`, selects the split.
    """
    split = options.columns.split
    if isinstance(source, Mapping):
        return _iter_split_rows(source, split, options)
    if not isinstance(source, str | PathLike):
        return filter_split_column(_iter_python_rows(source), split, options)
    name, suffixes = _parse_suffixes(str(source))
    path, suffix = Path(name).expanduser(), ":".join(suffixes)
    if not path.exists():
        if not _is_hub_name(name):
            raise InputError("there is no such file or directory (a hub name is OWNER/NAME)")
        return _iter_hub_rows(name, suffixes, options)
    if path.suffix.lower() == ".zip":
        return iter_archive_rows(path, suffixes, options)
    if (path / "store" / DATABASE).exists():
        raise InputError(f"it is a run directory, and its labels are in {path / 'store'}")
    if (path / DATABASE).exists():
        return filter_split_column(_iter_store_rows(Store(path), options.ledger), suffix, options)
    if path.is_dir():
        return iter_directory_rows(path, suffixes, options)
    if get_extension(path) == ".xlsx":
        return filter_split_column(iter_file_rows(path, options, suffix), split, options)
    return filter_split_column(iter_file_rows(path, options), suffix or split, options)


def check_output_path(source: str | PathLike[str], output_path: Path) -> None:
    """Raise `InputError` if writing `output_path` would overwrite `source` or add a file to it."""
    path = Path(_parse_suffixes(str(source))[0]).expanduser()
    if not path.exists() or (path / DATABASE).exists():
        return
    if path.is_dir() and output_path.parent.resolve().is_relative_to(path.resolve()):
        raise InputError(
            f"{output_path} is inside the source {path}, so it would be read as input: "
            "write to another directory"
        )
    input_paths = path.rglob("*") if path.is_dir() else [path]
    if output_path.exists() and any(map(output_path.samefile, filter(Path.exists, input_paths))):
        raise InputError(f"{output_path} is the source: write to another file")


def find_clip_store(source: str) -> Store | None:
    """Return the store that `source` names, if there is one and it holds clips."""
    directory = Path(source).expanduser()
    store = Store(directory) if (directory / DATABASE).is_file() else None
    return store if store and store.subject.get("kind") == "clips" else None


def _parse_suffixes(source: str) -> tuple[str, list[str]]:
    """Split `NAME:a:b` into NAME and [a, b]. A colon in an existing path starts no suffix."""
    name, suffixes = source, list[str]()
    while ":" in name and not Path(name).expanduser().exists():
        name, _, suffix = name.rpartition(":")
        suffixes.insert(0, suffix)
    if not name:
        raise InputError("the source has no name")
    return name, suffixes


def _is_hub_name(name: str) -> bool:
    path = Path(name)
    is_local = path.parent.exists() or get_extension(path) in (*EXTENSIONS, ".zip")
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not is_local


def _iter_python_rows(rows: Iterable[Any]) -> RawRows:
    is_arrow_dataset = hasattr(rows, "features")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"row {number} must be a dict, not {type(row).__name__}")
        cells = {name: _convert_array(value) for name, value in row.items()}
        yield number, remove_struct_padding(cells) if is_arrow_dataset else cells


def _convert_array(value: Any) -> Any:
    """Return a NumPy or torch value as Python values. pandas holds lists as arrays."""
    return value.tolist() if hasattr(value, "tolist") else value


def _iter_store_rows(store: Store, ledger: Ledger) -> RawRows:
    if store.subject.get("kind") != "text":
        raise InputError("the store holds clips, not text")
    if skip_count := store.get_counts()["skips"]:
        ledger.add_note(f'{skip_count:,} answers of "cannot tell" stay in the store')
    preferences = (answer.preference for answer in store.answers())
    records: Iterator[Record] = chain(preferences, store.get_pending_queries().values())
    return enumerate(map(serialize_record, records), 1)


def _iter_hub_rows(name: str, suffixes: list[str], options: ReadOptions) -> RawRows:
    with wrap_library_errors("it is no file or directory, and could not be loaded from the hub"):
        import datasets

        has_subset = suffixes and suffixes[0] in datasets.get_dataset_config_names(name)
        subset, suffixes = (suffixes[0], suffixes[1:]) if has_subset else (None, suffixes)
        splits = datasets.load_dataset(name, subset, data_dir=options.columns.data_dir or None)
        yield from _iter_split_rows(splits, ":".join(suffixes) or options.columns.split, options)


def _iter_split_rows(splits: Mapping[Any, Any], split: str, options: ReadOptions) -> RawRows:
    """Select `split` from a `DatasetDict`, or from the `split` column of its only data set."""
    names = list(map(str, splits))
    if not names or (split and split not in names and len(names) > 1):
        raise InputError(f"it has no subset or split {split!r}: its splits are {names}")
    selected = split if split in names else select_default_split(names)
    options.ledger.add_note(f"split {selected}")
    rows = _iter_python_rows(splits[selected])
    return filter_split_column(rows, "" if split in names else split, options)
