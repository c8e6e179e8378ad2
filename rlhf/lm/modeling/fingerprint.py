"""Identifying the model or function behind a name, so that a resumed run can detect a change."""

import inspect
from contextlib import suppress
from pathlib import Path

from rlhf.lm.modeling.hub import find_adapter_base, resolve_model_path
from rlhf.runs.fingerprints import hash_file, hash_files
from rlhf.runtime.importing import import_object, is_object_reference


def get_model_fingerprint(name: str) -> list[object]:
    """Return JSON values that depend on a model's content, not on its location or file times.

    Args:
        name: A model directory, a run directory, `FILE.py:FUNCTION`, `MODULE:FUNCTION` or a hub
            name, optionally after `judge:`. A hub model is identified by its cached revision, so
            load it first.
    """
    name = name.removeprefix("judge:")
    if Path(name).is_dir():
        directory = Path(resolve_model_path(name))
        base = find_adapter_base(name)
        base_fingerprint = get_model_fingerprint(base) if base else []
        return [hash_files(directory, directory.iterdir()), *base_fingerprint]
    if is_object_reference(name):
        source = inspect.getsourcefile(inspect.getmodule(import_object(name)) or inspect)
        return [name.rpartition(":")[2], hash_file(Path(source)) if source else None]
    with suppress(ValueError):  # A model on a server need not have a valid hub name.
        from huggingface_hub import try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
            return [name, Path(cached).parent.name]  # The directory's name is the revision.
    return [name]
