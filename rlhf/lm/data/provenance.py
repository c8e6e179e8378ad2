"""Which prompts a run trained on, so that evaluations can report them apart.

The digests stay in the run directory and not in `model/`, because anyone who has them can test
whether a prompt was in the training data.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from rlhf.runs.directory import RunDirectory
from rlhf_data import Record
from rlhf_data.splits import get_cluster_keys, get_target_keys

TRAINING_PROMPTS = ".training_prompts.json"
DIGEST_BYTES = 8
EXPORT_DIRECTORIES = "model", "adapter", "reward_model"


def save_training_prompts(run: RunDirectory, records: Iterable[Record], base_model: str) -> None:
    """Save in `run` the prompt digests of `records`, and those of the run of `base_model`."""
    digests = set(_load_digests(base_model) or ()).union(*map(_compute_digests, records))
    run.write_json(TRAINING_PROMPTS, sorted(digests))


def find_trained_records(records: Sequence[Record], models: Iterable[str]) -> list[bool] | None:
    """Return whether any of `models` trained on each of `records`, or None if none can tell.

    A record counts as trained on if any prompt in its cluster was.
    """
    known = [digests for digests in map(_load_digests, models) if digests is not None]
    if not known:
        return None
    digests, clusters = set().union(*known), get_cluster_keys(records)
    pairs = zip(records, clusters, strict=True)
    trained = {cluster for record, cluster in pairs if _compute_digests(record) & digests}
    return [cluster in trained for cluster in clusters]


def _load_digests(model: str) -> list[str] | None:
    path = Path(model).absolute()
    path = (path.parent if path.name in EXPORT_DIRECTORIES else path) / TRAINING_PROMPTS
    return list(json.loads(path.read_bytes())) if path.is_file() else None


def _compute_digests(record: Record) -> set[str]:
    return {key[:DIGEST_BYTES].hex() for key in get_target_keys(record)}
