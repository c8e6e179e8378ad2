"""Identifying the user's functions and classes: FILE.py:NAME, MODULE:NAME or a Python object."""

import inspect
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rlhf.runs.config import RunConfig
from rlhf.runs.fingerprints import hash_file, hash_value
from rlhf.runtime.flags import format_flag
from rlhf.runtime.importing import (
    IN_MEMORY_SOURCE,
    ObjectReference,
    create_reference,
    import_object,
    is_object_reference,
)
from rlhf_data import InputError


def convert_callables(config: RunConfig, *field_names: str) -> None:
    """Replace each callable among the `field_names` of `config` with its `ObjectReference`."""
    for name in field_names:
        if callable(value := getattr(config, name)):
            object.__setattr__(config, name, create_reference(value))
        elif not isinstance(value, str | None):
            raise InputError(
                f"{name} must be a name, a function or a class, not {type(value).__name__}"
            )


def check_references(config: RunConfig, *field_names: str) -> None:
    """Raise `InputError` unless each of the `field_names` of `config` is None or a reference."""
    for name in field_names:
        if (value := getattr(config, name)) is not None and not is_object_reference(value):
            raise InputError(f"{format_flag(name)} is {value!r}: give FILE.py:NAME")


def restore_objects[Config: RunConfig](validated: Config, original: RunConfig) -> Config:
    """Return `validated` with the Python objects of `original`, of which validation keeps names."""
    objects: dict[str, Any] = {
        name: value for name, value in vars(original).items() if isinstance(value, ObjectReference)
    }
    return replace(validated, **objects)


def normalize_reference(reference: str) -> str:
    """Return `reference` without its file's directory, so that all paths to a file are equal."""
    source, separator, name = reference.partition(".py:")
    return f"{Path(source).name}{separator}{name}" if separator else str(reference)


def find_source_file(reference: str) -> Path | None:
    """Return the file that `reference` names. A Gymnasium id or a keyword has none."""
    if not is_object_reference(reference):
        return None
    target, source = import_object(reference), reference.rpartition(":")[0]
    if source == IN_MEMORY_SOURCE:
        source = _get_definition(target).__module__
    path = source if source.endswith(".py") else getattr(sys.modules.get(source), "__file__", None)
    return Path(path) if path and Path(path).is_file() else None


def hash_source_file(reference: str | None) -> str | None:
    """Return the content hash of the file that `reference` names, if it names one.

    For an object that cannot be imported, only its own source is hashed, because the script that
    defines it also has the run's budgets, which may change.
    """
    if reference and reference.startswith(f"{IN_MEMORY_SOURCE}:"):
        try:
            return hash_value(inspect.getsource(_get_definition(import_object(reference))))
        except OSError, TypeError:  # It has no source, as in `python -c`.
            return None
    path = find_source_file(reference) if reference else None
    return hash_file(path) if path else None


def _get_definition(target: Any) -> Any:
    """Return the function or class that defines the callable `target`."""
    if isinstance(target, partial):
        return _get_definition(target.func)
    return target if inspect.isroutine(target) or inspect.isclass(target) else type(target)
