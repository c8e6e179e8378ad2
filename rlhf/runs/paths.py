"""Path-valued flags: finding their files from another directory, and comparing them by content."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from rlhf.runs.fingerprints import hash_file, hash_files

PATH_FIELDS = frozenset(
    {"data", "eval_data", "ptx_data", "examples", "fit_labels", "store", "rubric"}
    | {"model", "reference_model", "reward_model", "init_policy", "gold", "judge", "a", "b"}
    | {"env", "labeller", "reward", "init_reward", "reward_network", "query_selector"}
)
"""Fields whose values may be `PATH`, `PATH:SPLIT`, `FILE.py:NAME`, `@FILE` or `judge:PATH`."""
KEYWORDS = frozenset({"learned", "true", "human", "oracle", "ai"})
"""Values of those fields that are never paths."""


@dataclass(frozen=True)
class SavedPath:
    """The file or directory that a flag's value referred to when the run last started."""

    prefix: str
    suffix: str
    """The parts of the value before and after the path."""
    absolute: str
    relative: str | None
    """Relative to the run directory, if the flag was relative, so that a project can be moved."""
    fingerprint: str

    def find_path(self, run_directory: Path) -> Path | None:
        """Return the path's present location, or None if it no longer exists.

        The location relative to `run_directory` takes precedence over the absolute one.
        """
        candidates = [self.relative or self.absolute, self.absolute]
        paths = (Path(os.path.normpath(run_directory.resolve() / name)) for name in candidates)
        return next((path for path in paths if path.exists()), None)


def split_path_value(value: str) -> tuple[str, Path, str] | None:
    """Return `(prefix, path, suffix)` if the flag's `value` names an existing path."""
    prefix = next((prefix for prefix in ("@", "judge:") if value.startswith(prefix)), "")
    remainder = value.removeprefix(prefix)
    for name in remainder, remainder.rpartition(":")[0]:
        if name not in KEYWORDS and os.path.exists(name):  # noqa: PTH110 (Path("") would exist)
            return prefix, Path(name), remainder.removeprefix(name)
    return None


def map_path_values(values: Mapping[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """Return the JSON config `values` with `convert` applied to the strings in `PATH_FIELDS`."""
    converted = dict(values)
    for name, value in values.items():
        if isinstance(value, Mapping):
            converted[name] = map_path_values(value, convert)
        elif name in PATH_FIELDS and isinstance(value, list):
            converted[name] = [convert(element) for element in value]
        elif name in PATH_FIELDS and isinstance(value, str):
            converted[name] = convert(value)
    return converted


def record_paths(values: Mapping[str, Any], run_directory: Path) -> dict[str, SavedPath]:
    """Return a `SavedPath` for each value of the JSON config `values` that names a path.

    A relative path is also recorded relative to `run_directory`.
    """
    saved_paths = {}

    def record_path(value: str) -> str:
        if parts := split_path_value(value):
            prefix, path, suffix = parts
            relative = os.path.relpath(path.resolve(), run_directory.resolve())
            saved_paths[value] = SavedPath(
                prefix,
                suffix,
                str(path.resolve()),
                None if path.is_absolute() else relative,
                _hash_path(path),
            )
        return value

    map_path_values(values, record_path)
    return saved_paths


def relocate_value(value: str, saved: SavedPath | None, run_directory: Path) -> str:
    """Return the saved `value` in a form that names the same path from the working directory.

    Args:
        value: A flag's value in config.json.
        saved: Its recorded path. If None, or if that no longer exists, `value` is unchanged.
        run_directory: The run's present location.
    """
    if saved is None or (path := saved.find_path(run_directory)) is None:
        return value
    parts = split_path_value(value)
    return value if parts and parts[1].samefile(path) else f"{saved.prefix}{path}{saved.suffix}"


def has_same_content(value: str, saved_value: str) -> bool:
    """Return whether `value` and `saved_value` name the same path, or paths with equal content."""
    parts, saved_parts = split_path_value(value), split_path_value(saved_value)
    if not parts or not saved_parts or parts[::2] != saved_parts[::2]:
        return False
    return parts[1].samefile(saved_parts[1]) or _hash_path(parts[1]) == _hash_path(saved_parts[1])


def matches_fingerprint(value: str, saved: SavedPath) -> bool:
    """Return whether the flag's `value` names a path with the content that `saved` had."""
    parts = split_path_value(value)
    if not parts or parts[::2] != (saved.prefix, saved.suffix):
        return False
    return _hash_path(parts[1]) == saved.fingerprint


def _hash_path(path: Path) -> str:
    """Hash a file, or two levels of a directory. A store's database identifies its clips."""
    if path.is_file():
        return hash_file(path)
    nested = (child for child in path.glob("*/*") if child.parent.name != "clips")
    return hash_files(path, chain(path.glob("*"), nested))
