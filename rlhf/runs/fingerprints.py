"""Content hashes of values and files. None depends on a path, a file time or a class name."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import date
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any, BinaryIO

from rlhf_data import Example, Preference, Query
from rlhf_data.export import serialize_record

MAX_FULL_HASH_BYTES = 2**25
BLOCK_COUNT, BLOCK_BYTES = 256, 2**16
TENSOR_SAMPLE_BYTES = 2**12


def hash_value(value: Any) -> str:
    """Return the SHA-256 hex digest of `value`.

    It may hold JSON values, bytes, dates, records (hashed in their stored form) and dataclasses
    (hashed by their field values).
    """
    digest = sha256()
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    digest.update(b"[" if is_sequence else b"")
    for element in value if is_sequence else [value]:  # One at a time, to bound memory.
        digest.update(json.dumps(element, sort_keys=True, default=_convert_to_json).encode())
        digest.update(b"\n")
    return digest.hexdigest()


def hash_file(path: Path) -> str:
    """Hash the file `path` in full up to 32 MiB, and above that by its size and 256 blocks.

    A large safetensors file adds its header and the start of every tensor, so that a change to a
    small tensor, such as a reward head, is detected.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= MAX_FULL_HASH_BYTES:
            return file_digest(file, sha256).hexdigest()
        spans = [
            (index * (size - BLOCK_BYTES) // (BLOCK_COUNT - 1), BLOCK_BYTES)
            for index in range(BLOCK_COUNT)
        ]
        if path.suffix == ".safetensors":
            spans += _get_tensor_spans(file)
        digest = sha256(str(size).encode())
        for offset, length in sorted(spans):
            file.seek(offset)
            digest.update(file.read(length))
        return digest.hexdigest()


def hash_files(root: Path, paths: Iterable[Path]) -> str:
    """Hash the content of files and their names relative to `root`.

    Args:
        root: A directory that contains all of `paths`.
        paths: Directories, hidden files and Markdown files among them are ignored.
    """
    names = sorted(path.relative_to(root) for path in paths if path.is_file())
    return hash_value(
        [
            [name.as_posix(), hash_file(root / name)]
            for name in names
            if name.suffix != ".md" and not any(part.startswith(".") for part in name.parts)
        ]
    )


def _get_tensor_spans(file: BinaryIO) -> list[tuple[int, int]]:
    """Return `(offset, length)` of the header and of the start of each tensor."""
    header_bytes = min(int.from_bytes(file.read(8), "little"), MAX_FULL_HASH_BYTES)
    try:
        header = json.loads(file.read(header_bytes))
    except ValueError:  # The model loader reports a damaged file.
        return []
    offsets = (entry["data_offsets"][0] for name, entry in header.items() if name != "__metadata__")
    data_start = 8 + header_bytes
    return [(0, data_start), *((data_start + offset, TENSOR_SAMPLE_BYTES) for offset in offsets)]


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Preference | Query | Example):
        return json.dumps(serialize_record(value), sort_keys=True, default=str)
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"cannot fingerprint a value of type {type(value).__name__}")
