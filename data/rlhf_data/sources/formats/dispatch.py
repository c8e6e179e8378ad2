"""Selecting a file's format by its extension."""

import json
from pathlib import Path

from rlhf_data.errors import InputError
from rlhf_data.sources.formats.arrow import iter_arrow_rows
from rlhf_data.sources.formats.delimited import iter_delimited_rows
from rlhf_data.sources.formats.json_rows import iter_json_rows
from rlhf_data.sources.formats.options import ReadOptions, wrap_library_errors
from rlhf_data.sources.formats.text_files import detect_sheet_encoding, open_text
from rlhf_data.sources.formats.workbook import iter_workbook_rows
from rlhf_data.sources.rows import RawRows

EXTENSIONS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet", ".arrow")


def get_extension(path: Path) -> str:
    """Return the lowercase extension of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def iter_file_rows(path: Path, options: ReadOptions, sheet_name: str = "") -> RawRows:
    """Yield the rows of a file with their row numbers.

    Args:
        path: Its extension selects the format.
        options: The header predicate, the declared encoding, and the ledger for notes.
        sheet_name: Selects a sheet of a workbook. Other formats ignore it.
    """
    match get_extension(path):
        case ".jsonl" | ".ndjson" | ".json":
            with open_text(path, options, json.detect_encoding) as file:
                yield from iter_json_rows(file)
        case ".csv" | ".tsv":
            with open_text(path, options, detect_sheet_encoding) as file:
                yield from iter_delimited_rows(file, options)
        case ".xlsx":
            with wrap_library_errors("not a readable xlsx file"):
                yield from iter_workbook_rows(path, options, sheet_name)
        case ".parquet" | ".arrow" as extension:
            with wrap_library_errors(f"not a readable {extension[1:]} file"):
                yield from enumerate(iter_arrow_rows(path, is_parquet=extension == ".parquet"), 1)
        case _:
            raise InputError(f"the name must end in one of {', '.join(EXTENSIONS)}, .gz or .zip")
