"""Which metrics are plotted, against which axis and under which title."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

type Metrics = Sequence[Mapping[str, Any]]

HELD_OUT_PREFIX, REWARD_PREFIX = "held_out_", "reward/"
PROGRESS_KEYS = ("episodes", "step", "round")
"""The x axes of the language-model jobs."""
AXIS_LABELS = {"held_out_kl": "KL divergence (nats)", "step": "optimizer steps"}


@dataclass(frozen=True)
class Panel:
    x_key: str
    y_key: str
    title: str
    is_smoothed: bool = False
    """Whether the metric is of a single batch, and is plotted as a moving average."""


STANDARD_PANELS = (
    Panel("steps", "true_return", "Training return, with exploration"),
    Panel("steps", "true_reward", "True reward per training step", True),
    Panel("steps", "reward", "Optimized reward per training step", True),
    Panel("steps", "labels", "Labels"),
    Panel("steps", "accuracy", "Reward model accuracy on new labels", True),
    Panel("steps", "tie_rate", "Fraction of labels that are ties"),
    Panel("round", "labels", "Labels"),
    Panel("round", "accuracy", "Reward model accuracy on new labels"),
    Panel("episodes", "reward", "Training reward", True),
    Panel("episodes", "kl", "Training KL divergence (nats)", True),
    Panel("step", "loss", "Training loss", True),
    Panel("step", "validation_loss", "Validation loss"),
    Panel("step", "accuracy", "Training accuracy", True),
    Panel("held_out_kl", "held_out_reward", "Held-out reward against KL"),
    Panel("held_out_kl", "held_out_gold", "Held-out gold reward against KL"),
)


def select_panels(runs: Sequence[Metrics]) -> list[Panel]:
    """Return the panels for which one of `runs` has data.

    Each `held_out_*` and `reward/*` metric gets a panel, after the standard ones.
    """
    discovered: dict[Panel, None] = {}
    for row in (row for metrics in runs for row in metrics):
        x_key = next((key for key in PROGRESS_KEYS if key in row), None)
        if x_key is None:
            continue
        for key in row:
            if key.startswith(HELD_OUT_PREFIX):
                discovered[Panel(x_key, key, f"Held-out {_format_metric_name(key)}")] = None
            elif key.startswith(REWARD_PREFIX):
                discovered[Panel(x_key, key, f"Training {_format_metric_name(key)}", True)] = None
    panels = (*STANDARD_PANELS, *discovered)
    return [panel for panel in panels if any(get_points(metrics, panel) for metrics in runs)]


def get_points(metrics: Metrics, panel: Panel) -> list[tuple[float, float]]:
    """Return `(x, y)` for each row of `metrics` in which both keys of `panel` are numbers."""
    return [
        (row[panel.x_key], row[panel.y_key])
        for row in metrics
        if all(isinstance(row.get(key), int | float) for key in (panel.x_key, panel.y_key))
    ]


def _format_metric_name(key: str) -> str:
    name = key.removeprefix(HELD_OUT_PREFIX)
    if name.startswith(REWARD_PREFIX):
        return f"reward: {name.removeprefix(REWARD_PREFIX)}"
    return "KL divergence (nats)" if name == "kl" else name.replace("_", " ")
