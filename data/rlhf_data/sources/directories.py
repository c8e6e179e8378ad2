"""Rows from the data files of a directory or a zip archive."""

import re
import shutil
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from rlhf_data.errors import InputError
from rlhf_data.sources.cells import truncate_repr
from rlhf_data.sources.formats.dispatch import EXTENSIONS, get_extension, iter_file_rows
from rlhf_data.sources.formats.options import ReadOptions, wrap_library_errors
from rlhf_data.sources.report import Ledger
from rlhf_data.sources.rows import RawRows
from rlhf_data.sources.split_selection import (
    filter_split_column,
    find_split_name,
    select_default_split,
)

NON_DATA_NAME = r"state\.json|dataset_(dict|infos?)\.json|cache-.*\.arrow|(\.|~\$|__MACOSX).*"


def iter_archive_rows(path: Path, suffixes: list[str], options: ReadOptions) -> RawRows:
    """Extract the zip file `path` to a temporary directory, and yield that directory's rows.

    `suffixes` and `options` select files as in `iter_directory_rows`.
    """
    with TemporaryDirectory() as directory:
        with wrap_library_errors("not a readable zip file"), zipfile.ZipFile(path) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
            if byte_count > shutil.disk_usage(directory).free / 2:
                raise InputError(f"its {byte_count:,} bytes exceed half of the free disk space")
            archive.extractall(directory)
        yield from iter_directory_rows(Path(directory), suffixes, options)


def iter_directory_rows(directory: Path, suffixes: list[str], options: ReadOptions) -> RawRows:
    """Yield the rows of the selected data files in a directory.

    Args:
        directory: Searched recursively, from its subdirectory `options.columns.data_dir`.
        suffixes: Words that a file's path must all contain. If no path names a split, the last one
            may be a value of the `split` column.
        options: Its `columns.split` applies if `suffixes` is empty.
    """
    if not (directory := directory / options.columns.data_dir).is_dir():
        raise InputError(f"it has no subdirectory {options.columns.data_dir!r} (--data-dir)")
    splits = {name: _get_split(directory, name) for name in _find_files(directory, options.ledger)}
    suffixes, column_split = suffixes or list(filter(None, [options.columns.split])), ""
    if suffixes and not any(splits.values()) and not _match_files(splits, suffixes):
        *suffixes, column_split = suffixes  # No path names a split, so a column may.
    if not (names := _match_files(splits, suffixes)):
        raise InputError(
            f"{':'.join(suffixes)!r} is in the name of none of the files {truncate_repr([*splits])}"
        )
    if any(splits[name] for name in names):
        split = select_default_split(sorted({splits[name] or Path(name).stem for name in names}))
        names = [name for name in names if splits[name] == split]
    if len(names) < len(splits):
        options.ledger.add_note(f"{len(names)} of {len(splits)} files, from {names[0]}")
    return filter_split_column(_iter_files_rows(directory, names, options), column_split, options)


def _iter_files_rows(directory: Path, names: list[str], options: ReadOptions) -> RawRows:
    for name in names:
        try:
            for number, row in iter_file_rows(directory / name, options):
                yield (f"{name}:{number}" if len(names) > 1 else number), row
        except InputError as error:
            raise InputError(f"{name}: {error}") from error


def _find_files(directory: Path, ledger: Ledger) -> list[str]:
    """Return the sorted relative paths of the data files, and note the other files."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    names = sorted(
        path.as_posix()
        for path in paths
        if not any(re.fullmatch(NON_DATA_NAME, part) for part in path.parts)
    )
    if other_names := [name for name in names if get_extension(Path(name)) not in EXTENSIONS]:
        ledger.add_note(f"files of other formats are not read: {truncate_repr(other_names)}")
    if len(other_names) == len(names):
        raise InputError(f"the directory has no file that ends in {', '.join(EXTENSIONS)}")
    return [name for name in names if get_extension(Path(name)) in EXTENSIONS]


def _match_files(splits: dict[str, str], suffixes: list[str]) -> list[str]:
    """Return the keys of `splits` for which every suffix is the split or a word of the path."""
    return [
        name
        for name, split in splits.items()
        if all(
            suffix == split or re.search(rf"(?<![^\W_]){re.escape(suffix)}(?![^\W_])", name)
            for suffix in suffixes
        )
    ]


def _get_split(directory: Path, name: str) -> str:
    """Return the split that the path `name` refers to, or ""."""
    path = directory / name
    if (path.parent.parent / "dataset_dict.json").exists():
        return path.parent.name
    shard = re.match(r"(.+)-\d+-of-\d+", path.name)
    if shard and find_split_name(shard[1]):  # As in train_prefs-00000-of-00002.parquet.
        return shard[1]
    return find_split_name(name)
