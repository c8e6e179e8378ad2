"""Dataclasses whose stored keys are independent of their field names."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from rlhf.runs.config import to_json
from rlhf_data import InputError


class StoredConfig:
    """Base of the dataclasses that are saved as JSON. An unknown stored key is an error."""

    __pydantic_config__ = ConfigDict(extra="forbid", serialize_by_alias=True)


def stored_as(key: str) -> Any:
    """Return the annotation that gives a field its `key` in stored files, presets and `--tune`."""
    return Field(alias=key)


def get_stored_keys(config_class: type[StoredConfig]) -> frozenset[str]:
    """Return the top-level keys under which the fields of `config_class` are stored."""
    return frozenset(TypeAdapter(config_class).json_schema()["properties"])


def find_config_mismatch(
    saved: StoredConfig, requested: StoredConfig, keys: Iterable[str]
) -> tuple[str, str] | None:
    """Return the first of `keys` that differs in `requested`, and its JSON value in `saved`."""
    saved_values, requested_values = to_json(saved), to_json(requested)
    for key in keys:
        if saved_values.get(key) != requested_values.get(key):
            return key, json.dumps(saved_values[key])
    return None


def parse_config[T: StoredConfig](
    config_class: type[T], values: Mapping[str, Any], prefix: str = ""
) -> T:
    """Build a `config_class` from `values`. An error names the stored key, after `prefix`."""
    try:
        return TypeAdapter(config_class).validate_python(values)
    except ValidationError as error:
        problems = error.errors()
    # A misspelled key is also a missing one, and the misspelling is the more useful report.
    problem = min(problems, key=lambda problem: problem["type"] != "unexpected_keyword_argument")
    key = prefix + ".".join(map(str, problem["loc"]))
    if problem["type"] == "unexpected_keyword_argument":
        raise InputError(f"unknown key {key}: docs/hyperparameters.md lists the valid keys")
    if problem["type"] == "missing":
        raise InputError(f"the key {key} is missing")
    if not problem["loc"]:  # Raised by the class's own __post_init__.
        raise InputError(problem["msg"].removeprefix("Value error, "))
    raise InputError(f"{key} is {problem['input']!r}: {problem['msg']}")
