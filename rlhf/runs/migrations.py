"""Everything that reads an older format. Format 1 is that of releases up to 0.5.0.

The algorithms here reproduce those releases exactly, so they must not change or share code with
their current counterparts.
"""

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import date
from hashlib import sha256
from pathlib import Path
from typing import Any

from rlhf.runs.files import CONFIG, read_json
from rlhf.runtime.importing import import_object, is_object_reference
from rlhf_data import Preference, Query, Record

LM_JOBS = frozenset({"SFTConfig", "RewardConfig", "DPOConfig", "PPOConfig", "SentimentConfig"})
LORA_LEARNING_RATE_FACTOR_V1 = 10
DEFAULT_MAX_LENGTH_V1 = 512
RENDERING_FIELDS = frozenset({"prompt_format", "chat_template_kwargs", "max_length"})
"""Fields that the command which first resumes a legacy run may set, if the run lacks them."""

MISSING_VALUES_V1: dict[str, dict[str, Any]] = {
    job: {"evaluations": 0} for job in ("SFTConfig", "RewardConfig", "DPOConfig")
} | {"CustomConfig": {"flatten_nested_images": True}}
"""By job: format 1's behavior for each newer field whose default differs from it."""


def upgrade_config_v1(values: Mapping[str, Any], start_date: date) -> dict[str, Any]:
    """Return a format 1 config.json in format 2.

    Args:
        values: The file's content.
        start_date: The file's modification date. Format 1 wrote it once, at the first start.
    """
    upgraded = MISSING_VALUES_V1.get(values.get("job", ""), {}) | dict(values)
    if values.get("job") in LM_JOBS:
        for name in {"data", "eval_data", "reward"} & values.keys():
            upgraded[name] = [] if values[name] is None else [values[name]]
        if values["max_length"] == DEFAULT_MAX_LENGTH_V1:
            del upgraded["max_length"]  # It would now skip the rows that it used to truncate.
        if values["lora"]:
            upgraded["learning_rate"] *= LORA_LEARNING_RATE_FACTOR_V1
            upgraded["lora_target_modules"] = ["all-linear"]  # Format 1 adapted no MoE experts.
    metadata = {"start_date": start_date.isoformat(), "legacy_config": dict(values)}
    return upgraded | {"version": 2, "run": metadata}


def get_migrated_fields(config: Any, legacy_config: Mapping[str, Any] | None) -> set[str]:
    """Return the fields that take their upgraded values when a run's original command is repeated.

    Args:
        config: The dataclass that resumes the run.
        legacy_config: The run's original config.json, or None if it is not a legacy run.
    """
    if legacy_config is None:
        return set()
    names = set()
    for field in fields(config):
        value = getattr(config, field.name)
        if field.name not in legacy_config:
            is_migrated = value == field.default
        elif field.name == "learning_rate":
            is_migrated = value in (None, legacy_config[field.name])
        else:
            is_migrated = field.name in ("max_length", "max_new_tokens") and value is None
        if is_migrated:
            names.add(field.name)
    return names


def upgrade_inputs(values: dict[str, Any]) -> dict[str, Any]:
    """Return the `values` of .inputs.json in format 2. Format 1 is a flat mapping of hashes."""
    return values if "version" in values else {"version": 2, "sha256": {}, "legacy": values}


def get_resume_notice(job_name: str, directory: Path) -> str:
    """Return the line that is printed when the legacy run of `job_name` in `directory` resumes."""
    notice = f"{directory} was started by release 0.5.0 or earlier"
    if job_name in LM_JOBS:
        return f"{notice}, and continues under the corrected rendering of prompts and responses."
    return f"{notice}, and continues with its saved settings."


def matches_fingerprint_v1(
    name: str, value: Any, digest: str, legacy_config: Mapping[str, Any], flags: Mapping[str, Any]
) -> bool:
    """Return False if a format 1 fingerprint proves that an input has changed.

    Format 1 hashed the `repr` of tokens and file times, which cannot be reproduced. Only a judge's
    queries and the source of a reward or judge function can be verified.

    Args:
        name: The input's key in .inputs.json.
        value: The input now.
        digest: Its format 1 hash.
        legacy_config: The run's original config.json.
        flags: The current config, as JSON values.
    """
    if name == "data" and legacy_config["job"] == "LabelConfig":
        queries = (record.query if isinstance(record, Preference) else record for record in value)
        texts = (f"Query(items={query.items!r}, prompt={query.prompt!r})" for query in queries)
        return digest == _hash_text(f"[{', '.join(texts)}]")
    field_name = {"reward": "reward", "judge": "model"}.get(name, "")
    original = legacy_config.get(field_name, "")
    if digest == _hash_text(repr(original)):  # A server's model, or a function passed in Python.
        return True
    current = flags.get(field_name, "")
    current = (current[0] if isinstance(current, list) else current).removeprefix("judge:")
    if not (is_object_reference(current) and ".py:" in current):
        return True
    source = inspect.getsourcefile(inspect.getmodule(import_object(current)) or inspect)
    content = Path(source).read_bytes() if source else None
    return digest == _hash_text(repr([original.removeprefix("judge:"), content]))


def split_by_prompt_v1[R: Record](records: Sequence[R], fraction: float) -> tuple[list[R], list[R]]:
    """Return format 1's `(training, held_out)` split, so that a legacy run keeps its own.

    Args:
        records: The run's whole data source.
        fraction: The fraction of distinct prompts to hold out.
    """
    keys = [_get_split_key_v1(record) for record in records]
    distinct = sorted(set(keys))
    count = min(max(round(fraction * len(distinct)), fraction > 0), len(distinct) - 1)
    held_out_keys = set(distinct[:count])
    splits: tuple[list[R], list[R]] = [], []
    for record, key in zip(records, keys, strict=True):
        splits[key in held_out_keys].append(record)
    return splits


def is_legacy_export(model_directory: Path | str) -> bool:
    """Return whether a format 1 run exported this model, and so trained string prompts as text.

    Such an export has no marker of its own. It is recognized by its run directory or, for a reward
    model, by `reward_centre`. Call this only for a model that records no prompt format.

    Args:
        model_directory: The model's directory, or the run directory that contains it.
    """
    directory = Path(model_directory)
    if (directory / "model" / CONFIG).is_file():
        directory /= "model"
    if not (directory / CONFIG).is_file():
        return False
    run_config_path = directory.resolve().parent / CONFIG
    if directory.resolve().name == "model" and run_config_path.is_file():
        run_config = read_json(run_config_path)
        if "job" in run_config:
            return run_config.get("version") == 1
    return "reward_centre" in read_json(directory / CONFIG)


def _get_split_key_v1(record: Record) -> bytes:
    source = record.query if isinstance(record, Preference) else record
    text = sorted(source.items) if isinstance(source, Query) else source.response
    return sha256(json.dumps(source.prompt or text, sort_keys=True).encode()).digest()


def _hash_text(text: str) -> str:
    return sha256(text.encode()).hexdigest()
