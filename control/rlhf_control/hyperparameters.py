"""Every hyperparameter of a run. Presets provide them, and `--tune` overrides them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlhf.runs.config import NonNegativeInt, PositiveInt, to_json
from rlhf.runs.files import read_json
from rlhf_control.algorithms.config import PolicyConfig
from rlhf_control.algorithms.registry import get_inapplicable_keys, parse_policy_config
from rlhf_control.queries.config import QueryConfig
from rlhf_control.reward.config import RewardConfig
from rlhf_control.serialization import StoredConfig, parse_config
from rlhf_data import InputError

SETTINGS_FILE = "settings.json"


@dataclass(frozen=True, kw_only=True)
class Hyperparameters(StoredConfig):
    steps: PositiveInt
    """The budget of environment steps, rounded down to whole rollouts."""
    labels: NonNegativeInt
    """The label budget, including the labels that are already in the store."""
    evaluation_episodes: PositiveInt
    """The episodes of the final evaluation."""
    snapshot_count: NonNegativeInt = 0
    """The evenly spaced snapshots of the policy. One of them is exported if the final training
    reward rates it significantly higher than the final policy."""
    train_time_limit_range: tuple[PositiveInt, PositiveInt] | None = None
    """For MuJoCo tasks, the training environments' time limits are spread geometrically over this
    range, up to the horizon. With full episodes, a body that falls mostly learns to crawl."""
    stagger_episodes: bool = False
    """For custom environments, shorten the first training episodes by different amounts, as MuJoCo
    tasks always do. Otherwise episodes of equal length stay in phase, and a rollout that covers
    only their ends lets the policy forget their starts."""
    policy: PolicyConfig
    queries: QueryConfig
    reward: RewardConfig


def parse_hyperparameters(values: Mapping[str, Any]) -> Hyperparameters:
    """Validate `values`, which have stored keys. Unknown keys are refused."""
    if not isinstance(policy := values.get("policy"), Mapping):
        raise InputError(f"policy is {policy!r}, but it must be a table of hyperparameters")
    return parse_config(Hyperparameters, {**values, "policy": parse_policy_config(policy)})


def serialize_hyperparameters(hyperparameters: Hyperparameters) -> dict[str, Any]:
    """Return `hyperparameters` under their stored keys: the inverse of `parse_hyperparameters`."""
    return to_json(hyperparameters) | {"policy": to_json(hyperparameters.policy)}


def load_hyperparameters(run_directory: Path, preset: Mapping[str, Any]) -> Hyperparameters:
    """Read a run's settings.json.

    Args:
        run_directory: The run's directory.
        preset: The run's preset. Releases up to 0.5.0 did not save `train_time_limit_range`, so
            it is taken from there if the file lacks it.
    """
    path = run_directory / SETTINGS_FILE
    values = {"train_time_limit_range": preset.get("train_time_limit_range")} | read_json(path)
    try:
        return parse_hyperparameters(values)
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None


def apply_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the nested `values` with `overrides`, whose keys are dotted paths."""
    result = dict(values)
    for key, value in overrides.items():
        name, _, subkey = key.partition(".")
        if subkey:
            table = result.get(name)
            value = apply_overrides(table if isinstance(table, Mapping) else {}, {subkey: value})
        result[name] = value
    return result


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Parse `--tune` `arguments` such as `policy.entropy=0.02` or `policy.network.hidden=[64]`."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, _, text = argument.partition("=")
        if not key or not text:
            raise InputError(f"--tune {argument}: give KEY=VALUE, as in policy.entropy=0.02")
        overrides.pop(key, None)  # Overrides apply in order, and a repeated key counts last.
        try:
            overrides[key] = json.loads(text)
        except ValueError:
            overrides[key] = text
    return overrides


def report_inapplicable_overrides(overrides: Mapping[str, Any], algorithm: str) -> None:
    """Print each key of `overrides` that only algorithms other than `algorithm` read."""
    for key in sorted(get_inapplicable_keys(algorithm)):
        if f"policy.{key}" in overrides:
            print(f"--tune policy.{key} has no effect with the algorithm {algorithm}.")
