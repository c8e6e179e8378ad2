"""The study page's curve: a reward model's accuracy on new labels, against the label count."""

import json
from pathlib import Path

from rlhf.runs.files import read_json_lines, read_metrics

LEARNING_CURVE = "learning_curve.jsonl"
"""For points that precede training, since a run truncates `metrics.jsonl` to its checkpoint."""


def append_curve_point(run_directory: Path, label_count: int, accuracy: float) -> None:
    """Record `accuracy` at `label_count` labels for the run in `run_directory`."""
    with (run_directory / LEARNING_CURVE).open("a", encoding="utf-8") as file:
        file.write(json.dumps({"labels": label_count, "accuracy": accuracy}) + "\n")


def read_learning_curve(run_directory: Path) -> list[dict[str, float]]:
    """Return the latest `accuracy` at each count of `labels` that `run_directory` has logged.

    No other metric is returned, so the curve cannot reveal the true reward to a rater.
    """
    accuracies = {
        row["labels"]: accuracy
        for row in read_json_lines(run_directory / LEARNING_CURVE) + read_metrics(run_directory)
        if "labels" in row
        and (accuracy := row.get("held_out_accuracy", row.get("accuracy"))) is not None
    }
    return [{"labels": count, "accuracy": accuracies[count]} for count in sorted(accuracies)]
