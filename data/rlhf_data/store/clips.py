"""Clip files: compressed NumPy archives, named by the hash of their content."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlhf_data.errors import InputError
from rlhf_data.files import atomic_write

if TYPE_CHECKING:
    from numpy.typing import NDArray

CLIP_ID_LENGTH = 24


def get_clip_path(store_directory: Path, clip_id: str, suffix: str = ".npz") -> Path:
    """Return the path in `store_directory` of the file of `clip_id` with the extension `suffix`."""
    if not clip_id.isalnum():
        raise InputError(f"{clip_id!r} is not a clip id")
    return store_directory / "clips" / f"{clip_id}{suffix}"


def save_clip(store_directory: Path, arrays: Mapping[str, NDArray[Any]]) -> str:
    """Write the named `arrays` to `store_directory`, and return their content hash as the id."""
    import numpy as np  # Imported lazily, so that commands which read no clip start faster.

    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    clip_id = hashlib.sha256(buffer.getvalue()).hexdigest()[:CLIP_ID_LENGTH]
    with atomic_write(get_clip_path(store_directory, clip_id)) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())
    return clip_id


def load_clip(store_directory: Path, clip_id: str) -> dict[str, NDArray[Any]]:
    """Return the named arrays of the clip `clip_id` in `store_directory`."""
    import numpy as np

    with np.load(get_clip_path(store_directory, clip_id), allow_pickle=False) as arrays:
        return dict(arrays)
