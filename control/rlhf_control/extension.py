"""Adding steps and labels to a finished run.

The finished run's weights and store become a checkpoint, so an extension stops and resumes like any
other run. Its summary is deleted last, and until then the same command starts the extension again.
"""

import math
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import SUMMARY, read_json
from rlhf.runs.saved_config import read_config
from rlhf_control.config import ControlConfig
from rlhf_control.hyperparameters import SETTINGS_FILE, Hyperparameters
from rlhf_control.plan import RunPlan
from rlhf_control.preflight import create_run_plan
from rlhf_control.weights import POLICY_FILE, REWARD_FILE
from rlhf_control.workers.scheduler import TrainingScheduler
from rlhf_data import InputError
from rlhf_data.files import atomic_write

HISTORY_DIRECTORY, EVALUATIONS_DIRECTORY = "history", "evaluations"
RESULT_FILES = POLICY_FILE, REWARD_FILE, SUMMARY, SETTINGS_FILE, "evaluation.jsonl", "video.mp4"


class ExtensionStart(NamedTuple):
    """The steps and labels that a run had when it last finished."""

    step: int
    label_count: int


def get_raised_budgets(config: ControlConfig, summary: Mapping[str, Any]) -> dict[str, int]:
    """Return the `steps` and `labels` that `config` raises in the finished run of `summary`.

    New labels need new trajectories, so `labels` alone raises `steps` in proportion.
    """
    flags = {name: getattr(config, name) for name in config.get_extensible_fields()}
    if not (flags := {name: value for name, value in flags.items() if value is not None}):
        return {}
    settings, saved_flags = read_json(config.out / SETTINGS_FILE), read_config(config.out)
    used = {name: max(settings[name], summary[name]) for name in ("steps", "labels")}
    budgets = {name: value for name, value in flags.items() if value > used[name]}
    for name, value in flags.items():
        if name not in budgets and value not in (settings[name], saved_flags[name]):
            raise InputError(
                f"{config.out} has finished with --{name} {used[name]}: give more than that to "
                f"extend it, not {value}"
            )
    if budgets.keys() == {"labels"}:
        label_ratio = budgets["labels"] / max(used["labels"], 1)
        budgets["steps"] = summary["steps"] + math.ceil(settings["steps"] * (label_ratio - 1))
    return budgets


def create_extension_plan(config: ControlConfig, budgets: Mapping[str, Any]) -> RunPlan:
    """Return the plan that starts from the weights in `config.out`, with the raised `budgets`."""
    sources: dict[str, Any] = {"init_policy": config.out}
    if config.reward == "learned":
        sources["reward_model" if config.reward_model else "init_reward"] = config.out
    return create_run_plan(replace(config, **sources), budgets)


def archive_results(run: RunDirectory) -> ExtensionStart:
    """Copy the results of the finished `run` into its history, and return where it ended."""
    summary = read_json(run.directory / SUMMARY)
    run.add_elapsed_seconds(summary["seconds"])
    archive_directory = run.directory / HISTORY_DIRECTORY / str(summary["steps"])
    for name in RESULT_FILES if run.is_writer else ():
        if (run.directory / name).exists():
            with atomic_write(archive_directory / name) as path:
                shutil.copyfile(run.directory / name, path)
    if run.is_writer and (run.directory / EVALUATIONS_DIRECTORY).is_dir():
        source = run.directory / EVALUATIONS_DIRECTORY
        shutil.copytree(source, archive_directory / EVALUATIONS_DIRECTORY, dirs_exist_ok=True)
        shutil.rmtree(source)  # They describe the earlier policy.
    return ExtensionStart(summary["steps"], summary["labels"])


def shift_schedule(
    scheduler: TrainingScheduler, hyperparameters: Hyperparameters, start: ExtensionStart
) -> None:
    """Give `scheduler` the schedule of a new run at `start`, with the rest of the budgets.

    Its progress, which anneals the policy's step size, remains that of the whole run.
    """
    label_count = min(start.label_count, hyperparameters.labels)
    remainder = replace(
        hyperparameters,
        steps=hyperparameters.steps - start.step,
        labels=hyperparameters.labels - label_count,
    )
    added = TrainingScheduler(remainder, scheduler.state, scheduler.trains_reward_model)
    scheduler.buffer_rollouts, scheduler.round_steps = added.buffer_rollouts, added.round_steps
    scheduler.learning_starts = start.step + added.learning_starts
    scheduler.total_steps = start.step + added.total_steps
    scheduler.label_schedule = replace(
        added.label_schedule,
        initial_count=label_count + added.label_schedule.initial_count,
        total_count=hyperparameters.labels,
    )
