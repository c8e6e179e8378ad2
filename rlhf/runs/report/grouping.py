"""Grouping runs by task, whose results are comparable, and by condition, whose seeds are pooled."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlhf.runs.report.intervals import Estimate
from rlhf.runs.report.records import RunRecord
from rlhf.runs.saved_config import MUTABLE_FIELDS

TITLE_FLAGS = ("game", "task", "env", "data")
TASK_FLAGS = frozenset(
    {"job", *TITLE_FLAGS, "env_kwargs", "horizon", "eval_data", "held_out", "columns"}
    | {"gold", "reward", "reward_label", "reward_weights", "rubric", "a", "b", "by"}
)
"""The top-level flags that determine what a run's results measure."""
JOB_TASK_FLAGS = {
    "SFTConfig": ("model",),  # A loss per token depends on the tokenizer.
    "RLHFConfig": ("labeller", "question", "instructions"),
    "Arguments": ("judge", "question", "instructions"),  # `rlhf compare`.
}
IGNORED_FLAGS = MUTABLE_FIELDS | {"seed"}
SEED_DEPENDENT_SETTINGS = {"ClipRewardConfig": ("reward.window",)}
"""By job. This window is the size of the training split."""
CONTROL_REWARDS = ("learned", "true")
"""These values of `reward` change what is trained on, and not the true return that is measured."""


@dataclass(frozen=True)
class Condition:
    """Runs that differ only in their seed."""

    description: str
    """The settings in which it differs from the task's other conditions."""
    runs: list[RunRecord]

    @property
    def name(self) -> str:
        return self.runs[0].name if len(self.runs) == 1 else self.description or "all seeds"

    def get_values(self, key: str) -> list[float]:
        """Return the summary value `key` of each run in which it is a number."""
        values = (run.summary.get(key) for run in self.runs)
        return [value for value in values if isinstance(value, int | float)]

    def get_estimate(self, key: str) -> Estimate | None:
        """Return the mean of `key` across seeds, if at least two have it.

        Seeds can agree by chance, so its error is at least that of the runs' evaluations.
        """
        if len(values := self.get_values(key)) < 2:
            return None
        estimate = Estimate.from_samples(values)
        standard_error = max(estimate.standard_error, self.get_evaluation_error(key))
        return replace(estimate, standard_error=standard_error)

    def get_evaluation_error(self, key: str) -> float:
        """Return the standard error that evaluation noise alone gives the mean of `key`."""
        estimates = filter(None, (run.get_estimate(key) for run in self.runs))
        return math.hypot(*(x.standard_error for x in estimates)) / len(self.get_values(key))


@dataclass(frozen=True)
class TaskGroup:
    title: str
    conditions: list[Condition]

    @property
    def runs(self) -> list[RunRecord]:
        return [run for condition in self.conditions for run in condition.runs]


def group_runs(runs: Sequence[RunRecord]) -> list[TaskGroup]:
    """Return `runs` by task and condition, in order of first appearance."""
    groups = _partition_runs(runs, _get_task_flags)
    all_flags = [_get_task_flags(group[0]) for group in groups]
    tasks = []
    for group, flags in zip(groups, all_flags, strict=True):
        title = _get_title(flags)
        same_title_flags = [other for other in all_flags if _get_title(other) == title]
        if difference := _describe_difference(flags, same_title_flags):
            title = f"{title} ({difference})"
        tasks.append(TaskGroup(title, _group_conditions(group)))
    return tasks


def _group_conditions(runs: Sequence[RunRecord]) -> list[Condition]:
    groups = _partition_runs(runs, lambda run: [_get_flags(run), _get_settings(run)])
    conditions = []
    for group in groups:
        flags = _get_flags(group[0])
        # Equal flags resolve to different settings only if a preset changed between the runs.
        same_flag_settings = [_get_settings(run) for run in runs if _get_flags(run) == flags]
        differences = (
            _describe_difference(flags, [_get_flags(run) for run in runs]),
            _describe_difference(_get_settings(group[0]), same_flag_settings),
        )
        conditions.append(Condition(", ".join(filter(None, differences)), group))
    return conditions


def _partition_runs(
    runs: Sequence[RunRecord], get_key: Callable[[RunRecord], Any]
) -> list[list[RunRecord]]:
    groups: dict[str, list[RunRecord]] = {}
    for run in runs:
        groups.setdefault(json.dumps(get_key(run), sort_keys=True), []).append(run)
    return list(groups.values())


def _get_flags(run: RunRecord) -> dict[str, Any]:
    """Return the flags of `run` that affect its result. A missing flag equals an unset one."""
    flags = run.config | {"instructions": run.config.get("page.instructions")}
    return {
        name: value
        for name, value in flags.items()
        if name.partition(".")[0] not in IGNORED_FLAGS and value not in (None, [], {})
    }


def _get_settings(run: RunRecord) -> dict[str, Any]:
    ignored_names = SEED_DEPENDENT_SETTINGS.get(run.config["job"], ())
    return {name: value for name, value in run.settings.items() if name not in ignored_names}


def _get_task_flags(run: RunRecord) -> dict[str, Any]:
    names = set(TASK_FLAGS)
    if run.config.get("reward") in CONTROL_REWARDS:
        names.remove("reward")
    names.update(JOB_TASK_FLAGS.get(run.config["job"], ()))
    if not run.config.get("eval_data"):  # Excluding a rater then changes the held-out labels.
        names.add("without_rater")
    flags = _get_flags(run)
    return {name: value for name, value in flags.items() if name.partition(".")[0] in names}


def _get_title(flags: Mapping[str, Any]) -> str:
    job_name = flags["job"].removesuffix("Config")
    if "a" in flags:
        return f"{flags['a']} against {flags['b']}"
    subjects = [_format_setting(flags[name]) for name in TITLE_FLAGS if name in flags]
    return ": ".join([job_name, *subjects])


def _describe_difference(values: Mapping[str, Any], peers: Sequence[Mapping[str, Any]]) -> str:
    """Return `name=value` for each name whose value is not the same in all of `peers`."""
    names = dict.fromkeys(name for peer in peers for name in peer)
    return ", ".join(
        f"{name}={_format_setting(values.get(name))}"
        for name in names
        if any(peer.get(name) != values.get(name) for peer in peers)
    )


def _format_setting(value: Any) -> str:
    if value in (None, []):
        return "none"
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)
