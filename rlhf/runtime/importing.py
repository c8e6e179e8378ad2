"""Importing a user's function from a flag such as `--reward my_reward.py:score`."""

import importlib.util
import sys
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from rlhf_data import InputError

IN_MEMORY_SOURCE = "<python>"


class ObjectReference(str):
    """The name that a run saves for a callable from the Python API, which is kept as `target`."""

    target: Any


def create_reference(target: Any) -> ObjectReference:
    """Return `MODULE:NAME` if another program can import `target`, and else `<python>:NAME`."""
    name = getattr(target, "__name__", type(target).__name__).strip("<>")
    source = getattr(target, "__module__", "")
    if source == "__main__" or getattr(sys.modules.get(source), name, None) is not target:
        source = IN_MEMORY_SOURCE
    reference = ObjectReference(f"{source}:{name if name.isidentifier() else 'function'}")
    reference.target = target
    return reference


def is_object_reference(name: str) -> bool:
    """Return whether `name` has the form `FILE.py:NAME` or `MODULE:NAME`."""
    return ":" in name and name.rpartition(":")[2].isidentifier()


def import_object(name: str) -> Any:
    """Return the callable that `name` refers to.

    Args:
        name: `FILE.py:NAME`, or `MODULE:NAME` for a module that is installed or in the working
            directory, or an `ObjectReference`.
    """
    if isinstance(name, ObjectReference):
        return name.target
    source, _, attribute = name.rpartition(":")
    if source == IN_MEMORY_SOURCE:
        raise InputError(
            f"{attribute} was given as a Python object, which only its own program has: call the "
            "Python API there, or define it in a module that can be imported"
        )
    is_file = source.endswith(".py")
    sys.path.insert(0, str((Path(source).parent if is_file else Path()).resolve()))
    try:
        importlib.invalidate_caches()
        module = (
            _import_file(Path(source).resolve()) if is_file else importlib.import_module(source)
        )
    except (ModuleNotFoundError, FileNotFoundError) as error:
        raise InputError(f"cannot import {source}: {error}") from error
    finally:
        sys.path.pop(0)
    if not callable(target := getattr(module, attribute, None)):
        raise InputError(f"{source} has no function or class called {attribute}")
    return target


def _import_file(path: Path) -> ModuleType:
    """Import each version of the file once, under a unique module name."""
    name = f"{path.stem}_{sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
