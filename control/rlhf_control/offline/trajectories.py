"""The trajectory file: an .npz archive whose arrays have one row per step."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlhf_control.envs.base import Array
from rlhf_data import InputError
from rlhf_data.sources import escape_unprintable
from rlhf_data.sources.cells import truncate_repr
from rlhf_data.sources.formats.options import wrap_library_errors

MAX_UNCOMPRESSED_BYTES = 8 * 2**30
EPISODE_END_KEYS = ("terminals", "timeouts")
SUBJECT_TEXT_KEYS = ("environment", "question", "instructions")


@dataclass(frozen=True)
class Trajectories:
    """S steps of consecutive episodes. There is no reward field, so none can reach a store."""

    observations: Array  # [S, ...]
    actions: Array  # [S, ...]
    episode_ids: Array  # [S]
    mask: Array  # [S] false for the steps that pad a clip after termination
    subject: dict[str, Any]
    """The subject of the store that exported these steps, or empty."""

    def compute_episode_indices(self) -> Array:
        """Return the zero-based episode of each step [S]. Each change of id starts an episode."""
        return np.r_[0, np.cumsum(self.episode_ids[1:] != self.episode_ids[:-1])]

    def save(self, path: Path) -> None:
        """Write the file `path` that `load_trajectories` reads."""
        arrays = {
            "observations": self.observations,
            "actions": self.actions,
            "episode_ids": self.episode_ids,
            "subject": np.array(json.dumps(self.subject)),
        } | ({} if self.mask.all() else {"live": self.mask})
        with path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)


def load_trajectories(path: Path) -> tuple[Trajectories, str]:
    """Return the validated steps in `path`, and a report of its used and ignored arrays."""
    try:
        if not zipfile.is_zipfile(path):
            raise InputError("it is not an .npz archive" if path.exists() else "it does not exist")
        with wrap_library_errors("it is damaged"), np.load(path, allow_pickle=False) as archive:
            reader = _ArchiveReader(archive)
            return reader.read_trajectories(), reader.format_report()
    except InputError as error:
        raise InputError(escape_unprintable(f"cannot read {path}: {error}")) from error


class _ArchiveReader:
    """Decompresses only the arrays that are used, so `rewards` is never read."""

    def __init__(self, archive: Any) -> None:
        if sum(entry.file_size for entry in archive.zip.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise InputError(f"it is over the limit of {MAX_UNCOMPRESSED_BYTES >> 30} GiB")
        self.archive, self.names = archive, list[str](archive.files)
        self.row_counts: dict[str, int] = {}

    def read_trajectories(self) -> Trajectories:
        has_next = "next_observations" in self.names
        observations = self._read_array("next_observations" if has_next else "observations")
        actions, step_count = self._read_array("actions"), len(observations)
        if "episode_ids" in self.names:
            episode_ids = self._read_column("episode_ids")
        else:
            is_last = np.zeros(step_count, bool)
            for name in sorted(set(EPISODE_END_KEYS) & set(self.names)):
                is_last |= self._read_column(name) != 0
            episode_ids = is_last.cumsum() - is_last
        mask = self._read_column("live") != 0 if "live" in self.names else np.ones(step_count, bool)
        return Trajectories(observations, actions, episode_ids, mask, self._read_subject())

    def format_report(self) -> str:
        lines = [f"  arrays used: {', '.join(self.row_counts)}"]
        if ignored := [name for name in self.names if name not in {*self.row_counts, "subject"}]:
            lines.append(escape_unprintable(f"  arrays ignored: {', '.join(ignored)}"))
        return "\n".join(lines)

    def _read_array(self, name: str) -> Array:
        if name not in self.names:
            raise InputError(f"it has no array {name}, only {truncate_repr(self.names)}")
        try:
            array: Array = np.asarray(self.archive[name])
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"{name} is an object array, which needs pickle: save numbers, with the "
                "episodes concatenated"
            ) from None
        if array.dtype.kind not in "biuf" or not (array.ndim and array.size):
            raise InputError(
                f"{name} needs a row of numbers per step, but has dtype {array.dtype} and shape "
                f"{array.shape}"
            )
        for other_name, row_count in self.row_counts.items():
            if len(array) != row_count:
                raise InputError(f"{name} has {len(array)} rows, but {other_name} has {row_count}")
        if array.dtype.kind == "f":
            is_finite = (np.abs(array) <= np.finfo(np.float32).max).reshape(len(array), -1).all(1)
            if not is_finite.all():
                raise InputError(f"{name}[{is_finite.argmin()}] is NaN or infinite in float32")
        self.row_counts[name] = len(array)
        return array

    def _read_column(self, name: str) -> Array:
        array = self._read_array(name)
        if array.size != len(array):
            raise InputError(f"{name} needs one value per step, but has shape {array.shape}")
        return array.ravel()

    def _read_subject(self) -> dict[str, Any]:
        if "subject" not in self.names:
            return {}
        with wrap_library_errors("subject must be the JSON object that an export writes"):
            values = {**json.loads(self.archive["subject"].item())}
        subject: dict[str, Any] = {
            key: str(values[key]) for key in SUBJECT_TEXT_KEYS if values.get(key)
        }
        return subject | ({"layout": values["layout"]} if "layout" in values else {})
