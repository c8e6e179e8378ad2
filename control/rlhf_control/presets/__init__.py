"""The hyperparameter presets, one TOML file each.

A file has one table per task or family of tasks, whose keys are those of `--tune`. A table may name
one other table in `extends`, and may have one subtable per algorithm. The values of a table
override those of the table that it extends, and those of its algorithm's subtable override both.
"""

import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, Literal

from rlhf.runtime.flags import flatten_config
from rlhf_control.algorithms.registry import ALGORITHMS
from rlhf_control.hyperparameters import apply_overrides

PresetName = Literal["fast", "paper"]


def load_preset(preset: PresetName, table_names: Sequence[str], algorithm: str) -> dict[str, Any]:
    """Return nested hyperparameter values under their stored keys.

    Args:
        preset: The name of the file.
        table_names: Candidate tables, most specific first. The first that exists is used.
        algorithm: The algorithm whose subtables apply.
    """
    tables = tomllib.loads((files(__name__) / f"{preset}.toml").read_text(encoding="utf-8"))
    table_name = next(name for name in table_names if name in tables)
    values = _resolve_table(tables, table_name, algorithm)
    return apply_overrides(values, {"policy.algorithm": algorithm})


def _resolve_table(tables: Mapping[str, Any], name: str, algorithm: str) -> dict[str, Any]:
    table = tables[name]
    values = _resolve_table(tables, table["extends"], algorithm) if "extends" in table else {}
    common = {key: value for key, value in table.items() if key not in {"extends", *ALGORITHMS}}
    for overrides in common, table.get(algorithm, {}):
        values = apply_overrides(values, dict(flatten_config(overrides)))
    return values
