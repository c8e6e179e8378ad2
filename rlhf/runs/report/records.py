"""Everything that the report reads from one run directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlhf.runs.files import CONFIG, METRICS, SUMMARY, read_json, read_json_lines, read_metrics
from rlhf.runs.report.comparison import ComparisonResult
from rlhf.runs.report.intervals import Estimate
from rlhf.runs.report.state import RunState, get_run_state
from rlhf.runs.saved_config import read_config
from rlhf.runtime.flags import flatten_config

SETTINGS, EVALUATION = "settings.json", "evaluation.jsonl"
MAX_STAGE_DEPTH = 3


@dataclass(frozen=True)
class RunRecord:
    name: str
    directory: Path
    state: RunState
    config: dict[str, Any]
    """The flags, under dotted names, as `settings` and `summary` are."""
    settings: dict[str, Any]
    """The hyperparameters that a control run's preset and flags resolved to."""
    summary: dict[str, Any]
    """Empty until the run has finished."""
    metrics: list[dict[str, Any]]
    evaluation_episodes: list[dict[str, Any]]

    @property
    def comparison(self) -> ComparisonResult | None:
        return ComparisonResult.from_run(self.config, self.summary)

    def get_episode_values(self, key: str) -> list[float]:
        """Return the metric `key` of each evaluation episode that has it."""
        return [row[key] for row in self.evaluation_episodes if row.get(key) is not None]

    def get_estimate(self, key: str) -> Estimate | None:
        """Return the summary value `key` with its evaluation error, if the run recorded that."""
        if self.summary.get(key) is None:
            return None
        if interval := self.summary.get(f"{key}_interval"):
            return Estimate.from_interval(self.summary[key], *interval)
        values = self.get_episode_values(key)
        return Estimate.from_samples(values) if len(values) > 1 else None

    def get_interval(self, key: str) -> tuple[float, float] | None:
        """Return the 95% interval of the summary value `key`, preferring the run's own."""
        if interval := self.summary.get(f"{key}_interval"):
            return interval[0], interval[1]
        estimate = self.get_estimate(key)
        return estimate.interval if estimate else None


def read_run(directory: Path, name: str) -> RunRecord:
    """Read the finished or live run in `directory`, to be displayed as `name`."""
    config, state = dict(flatten_config(read_config(directory))), get_run_state(directory)
    settings, summary = (
        dict(flatten_config(read_json(path))) if path.exists() else {}
        for path in (directory / SETTINGS, directory / SUMMARY)
    )
    metrics, episodes = read_metrics(directory), read_json_lines(directory / EVALUATION)
    return RunRecord(name, directory, state, config, settings, summary, metrics, episodes)


def read_stages(run: RunRecord) -> list[RunRecord]:
    """Read the runs nested in `run`, such as `lm_sentiment`'s reward model, oldest first."""
    metrics_paths = [
        path
        for depth in range(1, MAX_STAGE_DEPTH + 1)
        for path in run.directory.glob("*/" * depth + METRICS)
        if path.with_name(CONFIG).is_file()
    ]
    return [
        read_run(path.parent, f"{run.name}/{path.parent.relative_to(run.directory).as_posix()}")
        for path in sorted(metrics_paths, key=lambda path: (path.stat().st_mtime, path))
    ]
