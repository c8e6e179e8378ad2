"""A run's config.json: reading it, writing it, and checking a resumed run's flags against it."""

from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from rlhf.runs import migrations, paths
from rlhf.runs.config import RunConfig, from_json, to_json
from rlhf.runs.files import CONFIG, SUMMARY, read_json
from rlhf.runtime.flags import flatten_config, format_flag
from rlhf_data import InputError

VERSION = 2
MUTABLE_FIELDS = frozenset(
    {"out", "resume", "tracker", "page", "feature_cache", "device", "env_processes"}
    | {"vllm_url", "vllm_group_port"}
)
"""Top-level fields that may differ when a run resumes."""


@dataclass(frozen=True)
class RunMetadata:
    """The `run` object of config.json."""

    start_date: date
    saved_paths: dict[str, paths.SavedPath] = field(default_factory=dict)
    """By the flag value that named the path."""
    legacy_config: dict[str, Any] | None = None
    """The original config.json, if the run began with format 1."""


def read_config(directory: Path, config_class: type[RunConfig] | None = None) -> dict[str, Any]:
    """Return a run's `job` and saved flags as JSON values, upgraded to the current format.

    Args:
        directory: The run directory.
        config_class: If given, a run of any other job is refused.
    """
    return _read_config_file(directory, config_class)[0]


def read_metadata(directory: Path) -> RunMetadata:
    """Return the metadata of the run in `directory`."""
    return _read_config_file(directory, None)[1]


def load_run_config[Config: RunConfig](directory: Path, config_class: type[Config]) -> Config:
    """Return a run's config, with paths that resolve from the working directory.

    Args:
        directory: The run directory, which becomes `out`.
        config_class: The class of the run's job. Keys that it does not have are refused.
    """
    values, metadata = _read_config_file(directory, config_class)
    del values["job"]
    values = paths.map_path_values(
        values,
        lambda value: paths.relocate_value(value, metadata.saved_paths.get(value), directory),
    )
    try:
        return from_json(config_class, values | {"out": directory}, strict=True)
    except InputError as error:
        raise InputError(f"cannot load {directory / CONFIG}: {error}") from None


def check_resumed_config(config: RunConfig) -> dict[str, Any]:
    """Refuse flags that differ from those saved in `config.out`.

    Returns:
        The fields of `config` that must take a legacy run's migrated values, with those values.
    """
    saved_config = load_run_config(config.out, type(config))
    stored, metadata = _read_config_file(config.out, type(config))
    values, saved = to_json(config), to_json(saved_config)
    migrated_names = migrations.get_migrated_fields(config, metadata.legacy_config)
    values |= {name: saved[name] for name in migrated_names}
    requested, expected, original = map(_get_immutable_leaves, (values, saved, stored))
    extensible = config.get_extensible_fields() if (config.out / SUMMARY).exists() else ()
    for name in requested | expected:
        if name in extensible or (name in migrations.RENDERING_FIELDS and name not in stored):
            continue
        value, saved_value = requested.get(name), expected.get(name)
        if value not in (saved_value, original.get(name, saved_value)) and not (
            name.rpartition(".")[2] in paths.PATH_FIELDS
            and _is_same_input(value, saved_value, original.get(name), metadata)
        ):
            raise InputError(
                f"{config.out} was started with {format_flag(name)} {_format_value(saved_value)}, "
                f"and cannot resume with {_format_value(value)}"
            )
    return {name: getattr(saved_config, name) for name in migrated_names}


def serialize_config(config: RunConfig, metadata: RunMetadata) -> dict[str, Any]:
    """Return config.json's content: `config`, and `metadata` with the paths' present locations."""
    values = to_json(config)
    metadata = replace(metadata, saved_paths=paths.record_paths(values, config.out))
    header = {"version": VERSION, "job": config.get_job_name()}
    return header | values | {"resume": False, "run": to_json(metadata)}


def _read_config_file(
    directory: Path, config_class: type[RunConfig] | None
) -> tuple[dict[str, Any], RunMetadata]:
    path = directory / CONFIG
    if not path.is_file():
        raise InputError(f"{directory} holds no run: it has no {CONFIG}")
    values = read_json(path)
    if values.get("version") == 1:
        values = migrations.upgrade_config_v1(values, date.fromtimestamp(path.stat().st_mtime))
    elif (version := values.get("version")) != VERSION:
        raise InputError(f"{path} has format {version}; this release reads 1 to {VERSION}")
    del values["version"]
    if "job" not in values or "run" not in values:
        raise InputError(f"{path} is damaged: it needs the keys 'job' and 'run'")
    if config_class and values["job"] != config_class.get_job_name():
        raise InputError(f"{directory} was made by another recipe, with a {values['job']}")
    metadata = from_json(RunMetadata, values.pop("run"), strict=True)
    return values, metadata


def _get_immutable_leaves(values: dict[str, Any]) -> dict[str, Any]:
    return dict(flatten_config({key: values[key] for key in values if key not in MUTABLE_FIELDS}))


def _is_same_input(value: Any, relocated: Any, original: Any, metadata: RunMetadata) -> bool:
    """Compare a path-valued flag with its saved value, element by element, through content."""
    columns = [item if isinstance(item, list) else [item] for item in (value, relocated, original)]
    if len(set(map(len, columns))) > 1 or None in (value, relocated):
        return False
    return all(
        element == relocated_element
        or paths.has_same_content(element, relocated_element)
        or (
            key in metadata.saved_paths
            and paths.matches_fingerprint(element, metadata.saved_paths[key])
        )
        for element, relocated_element, key in zip(*columns, strict=True)
    )


def _format_value(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) and value else str(value)
