"""Preprocessing a command line: repeated flags, and the flags of a `--config` file."""

import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from rlhf_data import InputError

type FlagType = Literal["switch", "scalar", "variadic", "group"]


def format_flag(name: str) -> str:
    """Return the flag of the field `name`. Flags omit the prefix of a nested config."""
    return "--" + name.rpartition(".")[2].replace("_", "-")


def flatten_config(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield `(prefix + dotted_name, value)` for each leaf of the nested mapping `values`."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def get_flag_types(config_class: Any) -> dict[str, FlagType]:
    """Return the type of each flag of `config_class` and its nested dataclasses.

    The result is empty if `config_class` is not a dataclass, as with a function.
    """
    if not is_dataclass(config_class):
        return {}
    flag_types: dict[str, FlagType] = {}
    annotations = get_type_hints(config_class)
    for field in fields(config_class):
        flag, annotation = format_flag(field.name), annotations[field.name]
        options = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
        if is_dataclass(annotation):
            flag_types.setdefault(flag, "group")
            flag_types |= get_flag_types(annotation)
        elif annotation is bool:
            flag_types |= {flag: "switch", f"--no-{flag[2:]}": "switch"}
        elif any(get_origin(option) in (tuple, list) for option in options):
            flag_types[flag] = "variadic"
        else:
            flag_types[flag] = "scalar"
    return flag_types


def merge_repeated_flags(args: Sequence[str], flag_types: Mapping[str, FlagType]) -> list[str]:
    """Concatenate the values of a repeated variadic flag, and refuse other contradictions.

    Args:
        args: The command line.
        flag_types: The result of `get_flag_types`. Other flags are passed through.
    """
    merged: list[list[str]] = []
    seen: dict[str, list[str]] = {}
    for flag, tokens in _group_by_flag(args):
        values, flag_type = _get_values(tokens), flag_types.get(flag)
        if flag_type == "switch" and _negate_flag(flag) in seen:
            raise InputError(f"{_negate_flag(flag)} and {flag} contradict each other")
        if flag_type == "variadic" and flag in seen:
            seen[flag] += values
            continue
        if flag_type == "scalar" and flag in seen and _get_values(seen[flag])[:1] != values[:1]:
            first, second = (" ".join(given[:1]) for given in (_get_values(seen[flag]), values))
            raise InputError(f"{flag} takes one value, but was given {first!r} and {second!r}")
        seen[flag] = [flag, *values] if flag_type == "variadic" else tokens
        merged.append(seen[flag])
    return [token for tokens in merged for token in tokens]


def expand_config_file(args: Sequence[str], flag_types: Mapping[str, FlagType]) -> list[str]:
    """Replace `--config FILE` in `args` with those flags of the file that `args` does not set.

    Args:
        args: The command line.
        flag_types: The result of `get_flag_types`. Any other key in the file is refused.
    """
    groups = _group_by_flag(args)
    paths = [_get_values(tokens) for flag, tokens in groups if flag == "--config"]
    if not paths:
        return list(args)
    if len(paths) > 1 or len(paths[0]) != 1:
        raise InputError("--config takes exactly one file")
    path, explicit = Path(paths[0][0]), {flag for flag, _ in groups}
    expanded = []
    for flag, tokens in _convert_to_flags(_read_config_file(path), flag_types, path):
        if explicit.isdisjoint([flag, _negate_flag(flag)]):
            expanded += tokens
    return expanded + [token for flag, tokens in groups if flag != "--config" for token in tokens]


def _read_config_file(path: Path) -> Mapping[str, Any]:
    import yaml

    if path.suffix not in (".toml", ".yaml", ".yml"):
        raise InputError(f"--config must be a .toml, .yaml or .yml file, not {path}")
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = tomllib.loads(text) if path.suffix == ".toml" else yaml.safe_load(text) or {}
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"cannot parse {path}: {error}") from error
    if not isinstance(values, Mapping):
        raise InputError(f"{path} must be a mapping from flag names to values")
    return values


def _convert_to_flags(
    values: Mapping[str, Any], flag_types: Mapping[str, FlagType], path: Path
) -> Iterator[tuple[str, list[str]]]:
    for key, value in values.items():
        flag = "--" + str(key).replace("_", "-")
        match flag_types.get(flag), value:
            case None, _:
                raise InputError(f"{path} has the unknown key {key!r} (see --help)")
            case "group", Mapping():
                yield from _convert_to_flags(value, flag_types, path)
            case "switch", bool():
                positive = flag[2:] if f"--no-{flag[2:]}" in flag_types else flag[5:]
                is_enabled = value == (positive == flag[2:])
                yield flag, [f"--{positive}" if is_enabled else f"--no-{positive}"]
            case "variadic", Mapping():  # As `--tune` takes them.
                pairs = (f"{name}={_format_value(leaf)}" for name, leaf in flatten_config(value))
                yield flag, [flag, *pairs]
            case "variadic", _:
                yield flag, [flag, *_flatten_list(value)]
            case "scalar", _ if not isinstance(value, list):
                yield flag, [f"{flag}={'None' if value is None else _format_value(value)}"]
            case _:
                raise InputError(f"{path}: {key} cannot be {value!r}")


def _flatten_list(value: Any) -> list[str]:
    if isinstance(value, list):
        return [token for element in value for token in _flatten_list(element)]
    return [] if value is None else [_format_value(value)]


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _group_by_flag(args: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Split `args` before each flag, into `(normalized_flag, tokens)` pairs."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for token in args:
        flag = token.partition("=")[0]
        if flag.startswith("--") and " " not in flag and groups[-1][0] != "--":
            groups.append((flag.replace("_", "-"), []))
        groups[-1][1].append(token)
    return groups


def _get_values(tokens: Sequence[str]) -> list[str]:
    return [*tokens[0].split("=", 1)[1:], *tokens[1:]] if tokens else []


def _negate_flag(flag: str) -> str:
    return f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"
