"""The display name and the direction of each summary key."""

from dataclasses import dataclass
from typing import Literal

from rlhf.runtime.console import round_metric


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    direction: Literal["higher", "lower"] | None = None
    """Which values are better, if either."""


VERDICT_MEASURES = (
    Measure("true_return", "evaluation return", "higher"),
    Measure("success_rate", "evaluation success rate", "higher"),
    Measure("gold_after", "held-out gold reward", "higher"),
    Measure("reward_after", "held-out reward", "higher"),
    Measure("accuracy", "held-out accuracy", "higher"),
    Measure("agreement", "agreement with the source's labels", "higher"),
    Measure("loss", "held-out loss", "lower"),
)
"""A verdict uses the first of these that the runs' summaries have."""
OTHER_MEASURES = (
    Measure("gold_before", "held-out gold reward before training"),
    Measure("reward_before", "held-out reward before training"),
    Measure("loss_before", "held-out loss before training"),
    Measure("accuracy_by_length", "accuracy of choosing by length"),
    Measure("new_label_accuracy", "reward model accuracy on new labels", "higher"),
    Measure("kl", "KL divergence (nats)", "lower"),
)


def get_measure(key: str) -> Measure:
    """Return the measure of the summary key `key`. An unknown key has no direction."""
    known_measures = {measure.key: measure for measure in VERDICT_MEASURES + OTHER_MEASURES}
    return known_measures.get(key, Measure(key, key.replace("_", " ").replace(".", ": ")))


def format_value(value: object) -> str:
    """Return `value` as text: a number rounded and with thousands separators, and None as "-"."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{round_metric(value):,}"
    return "-" if value is None else str(round_metric(value))


def format_interval(interval: tuple[float, float]) -> str:
    """Return `interval` as "LOW to HIGH", with both bounds rounded."""
    return " to ".join(map(format_value, interval))
