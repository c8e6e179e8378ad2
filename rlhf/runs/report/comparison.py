"""The result of `rlhf compare` in words, as that command, `rlhf status` and the report give it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from rlhf.runs.report.measures import Measure, format_interval, format_value

SCOPES = {"": "", "trained_on_": " on training prompts"}
"""By the prefix of their summary keys: the held-out pairs, and those that a model trained on."""


@dataclass(frozen=True)
class ComparisonResult:
    """The `summary` of the policy `a` against the policy `b`."""

    a: str
    b: str
    summary: Mapping[str, Any]

    @classmethod
    def from_run(cls, config: Mapping[str, Any], summary: Mapping[str, Any]) -> Self | None:
        """Return the result in `summary`, or None if `config` is not that of `rlhf compare`."""
        return cls(config["a"], config["b"], summary) if "a" in config else None

    @property
    def verdict_prefix(self) -> str | None:
        """The key in `SCOPES` of the first scope that has a labelled pair."""
        return next((x for x in SCOPES if self.summary.get(f"{x}win_rate") is not None), None)

    def describe_counts(self) -> str:
        """Return a line that names both policies for each scope that has a labelled pair."""
        lines = []
        for prefix, scope in SCOPES.items():
            wins, ties, losses = (self.summary.get(prefix + x) for x in ("wins", "ties", "losses"))
            if wins or ties or losses:
                counts = f"won {wins}, tied {ties} and lost {losses}"
                lines.append(f"{self.a} {counts} against {self.b}{scope}")
        return "\n".join(lines) or self.describe_outcome()

    def describe_outcome(self) -> str:
        """Return a sentence that names the better policy, or says that it is too close to call."""
        a, b, prefix = self.a, self.b, self.verdict_prefix
        if prefix is None:
            return f"No verdict on {a} and {b}: no pair was labelled."
        win_rate, interval = (self.summary[f"{prefix}win_rate{x}"] for x in ("", "_interval"))
        if interval[0] <= 0.5 <= interval[1]:
            outcome = f"{a} and {b} are too close to call"
        else:
            outcome = f"{a} is better than {b}" if interval[0] > 0.5 else f"{b} is better than {a}"
        return (
            f"{outcome}{SCOPES[prefix]}: {a} has a win rate of {format_value(win_rate)} "
            f"(95% interval {format_interval(interval)}; 0.5 is even)."
        )

    def get_measures(self) -> dict[str, Measure]:
        """Return, by summary key, measures whose titles name the policy that they describe."""
        titles = {
            "win_rate": f"win rate of {self.a}",
            "wins": f"won by {self.a}",
            "ties": "tied",
            "losses": f"won by {self.b}",
        }
        titles = {
            prefix + key: title + scope
            for prefix, scope in SCOPES.items()
            for key, title in titles.items()
        }
        for side, name in ("a", self.a), ("b", self.b):
            titles[f"{side}_characters"] = f"mean characters of {name}"
            titles[f"{side}_finished"] = f"finished fraction of {name}"
        return {
            key: Measure(key, title, "higher" if key.endswith("win_rate") else None)
            for key, title in titles.items()
        }
