"""`rlhf status`."""

import time
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlhf.runs.files import SUMMARY, read_json, read_metrics
from rlhf.runs.report.comparison import ComparisonResult
from rlhf.runs.report.state import RunState, find_store, get_latest_metrics, get_run_state
from rlhf.runs.saved_config import read_config
from rlhf.runtime.console import print_metrics
from rlhf_data import Store
from rlhf_data.raters import agreement
from rlhf_data.store.progress import get_progress


@dataclass(frozen=True)
class Arguments:
    """Show a run's state, its latest metrics and its labelling progress."""

    run: Positional[Path]
    """The run directory."""


def main(arguments: Arguments) -> None:
    """Print the state, the metrics and any labelling progress of `arguments.run`."""
    directory = arguments.run
    store, state = find_store(directory), get_run_state(directory)
    print(f"{directory}: {_describe_state(state, store)}")
    if state == "finished":
        summary = read_json(directory / SUMMARY)
        if comparison := ComparisonResult.from_run(read_config(directory), summary):
            print(comparison.describe_counts())
        print_metrics(summary)
    else:
        print_metrics(get_latest_metrics(read_metrics(directory)))
    if store:
        _print_labelling_progress(store)


def _describe_state(state: RunState, store: Store | None) -> str:
    if state == "stopped":
        return "stopped before its end. Run its command with --resume to continue."
    job = store.get_job_status() if store else None
    if state == "finished" or not (store and job and job.is_active):
        return state
    if job.note:
        return f"{state}. {job.note}"
    is_blocked = job.budget is None and store.count_pending_queries() > 0
    return f"{state}, waiting for answers on the labelling page" if is_blocked else state


def _print_labelling_progress(store: Store) -> None:
    job, counts = store.get_job_status(), store.get_counts()
    budget = job.budget if job else None
    labels = f"{counts['labels']:,}" + (f" of {budget:,}" if budget else "")
    pending_count = store.count_pending_queries()
    print(
        f"\nLabels: {labels}. Cannot tell: {counts['skips']:,}. Queries waiting: {pending_count:,}."
    )
    if job and (budget is None or job.state == "stopped"):  # The count that the page then shows.
        progress = get_progress(store, None)
        print(f"Answers: {progress.completed_count:,} of {progress.total_count:,}.")
    if last_answer_time := store.get_last_answer_time():
        print(f"The last answer came {(time.time() - last_answer_time) / 60:.1f} minutes ago.")
    print(agreement(store))
