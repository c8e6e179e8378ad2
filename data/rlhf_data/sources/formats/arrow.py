"""Rows from Parquet and Arrow files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

ROW_BATCH_SIZE = 256


def iter_arrow_rows(path: Path, is_parquet: bool) -> Iterator[Mapping[str, Any]]:
    """Yield the rows of `path`: a Parquet file if `is_parquet`, and otherwise an Arrow stream.

    Only pyarrow is used, because `datasets` is slow to import and copies files to its cache.
    """
    from pyarrow import ipc, parquet

    with path.open("rb") as file:
        if is_parquet:
            batches = parquet.ParquetFile(file).iter_batches(ROW_BATCH_SIZE)
        else:
            batches = ipc.open_stream(file)
        for batch in batches:
            yield from map(remove_struct_padding, batch.to_pylist())


def remove_struct_padding(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Remove nested null fields from an Arrow `row` that has tools.

    An Arrow struct has the union of all rows' keys, so every tool call would otherwise receive the
    arguments of every other tool, as nulls.
    """
    if "tools" not in row:
        return row
    return {name: _remove_null_fields(value) for name, value in row.items()}


def _remove_null_fields(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _remove_null_fields(item) for key, item in value.items() if item is not None}
    return list(map(_remove_null_fields, value)) if isinstance(value, list) else value
