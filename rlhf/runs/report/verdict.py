"""The sentences that open a report: which run or condition is better, and how certainly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rlhf.runs.files import STEP_KEYS
from rlhf.runs.report.comparison import ComparisonResult
from rlhf.runs.report.grouping import Condition, TaskGroup
from rlhf.runs.report.intervals import Estimate
from rlhf.runs.report.measures import VERDICT_MEASURES, Measure, format_interval, format_value
from rlhf.runs.report.records import RunRecord
from rlhf.runs.report.state import get_latest_metrics

COMPARE_ADVICE = "To have two models judged blind, use rlhf compare."
TRAINED_ON_CAVEAT = "A result on training prompts may not hold on new ones: use other --data."


@dataclass(frozen=True)
class Verdict:
    headline: str
    explanation: str = ""


def compute_verdict(task: TaskGroup) -> Verdict:
    """Compare the best two conditions of `task` or, if it has one, the best two seeds."""
    finished_runs = [run for run in task.runs if run.summary]
    unfinished = "; ".join(_describe_progress(run) for run in task.runs if not run.summary)
    if not finished_runs:
        return Verdict(f"No verdict yet: {unfinished}.")
    if comparisons := [result for run in finished_runs if (result := run.comparison)]:
        verdict = _describe_comparisons(comparisons)
    elif not (measure := _select_measure(finished_runs)):
        advice = COMPARE_ADVICE if finished_runs[0].config["job"] == "RLHFConfig" else ""
        verdict = Verdict("No verdict: no evaluation result was recorded.", advice)
    else:
        verdict = _compare_conditions(task.conditions, measure)
    omitted = f" Not included: {unfinished}." if unfinished else ""
    return Verdict(verdict.headline, (verdict.explanation + omitted).strip())


def _select_measure(runs: Sequence[RunRecord]) -> Measure | None:
    # A run with a labeller trains its own reward model, whose scale no other run shares.
    has_own_rewards = len(runs) > 1 and "labeller" in runs[0].config
    for measure in VERDICT_MEASURES:
        is_comparable = not (has_own_rewards and measure.key == "reward_after")
        if is_comparable and any(run.summary.get(measure.key) is not None for run in runs):
            return measure
    return None


def _compare_conditions(conditions: Sequence[Condition], measure: Measure) -> Verdict:
    key, explanation = measure.key, ""
    candidates = [condition for condition in conditions if condition.get_values(key)]
    if len(candidates) == 1:
        runs = [run for run in candidates[0].runs if run.summary.get(key) is not None]
        if not (across_seeds := candidates[0].get_estimate(key)):
            return _describe_run(runs[0], measure)
        explanation = (
            f" The runs differ only in their seed. Across {len(runs)} seeds the mean is "
            f"{format_value(across_seeds.mean)} "
            f"(95% interval {format_interval(across_seeds.interval)})."
        )
        candidates = [Condition("", [run]) for run in runs]
    sign = 1 if measure.direction == "higher" else -1
    best, second, *others = sorted(candidates, key=lambda item: -sign * fmean(item.get_values(key)))
    means = " against ".join(format_value(fmean(item.get_values(key))) for item in (best, second))
    result = f"{measure.title} {means} ({measure.direction} is better)"
    difference, basis = _estimate_difference(best, second, key)
    if not difference:
        headline = (
            f"Too close to call without an interval: {best.name} and {second.name}, {result}."
        )
        return Verdict(headline, f"A run has no evaluation interval.{explanation}")
    low, high = difference.interval
    if low <= 0 <= high:
        outcome = f"{best.name} and {second.name} are too close to call"
    else:
        outcome = f"{best.name} is better than {second.name}"
    rank_note = f"These are the best two of {len(candidates)}. " if others else ""
    return Verdict(
        f"{outcome}: {result}, a difference of {format_value(difference.mean)} "
        f"(95% interval {format_interval(difference.interval)}).",
        rank_note + basis + explanation,
    )


def _estimate_difference(
    first: Condition, second: Condition, key: str
) -> tuple[Estimate | None, str]:
    """Return `first - second` in the summary value `key`, and what its interval accounts for."""
    estimates = [condition.get_estimate(key) for condition in (first, second)]
    counts = [len(condition.get_values(key)) for condition in (first, second)]
    basis = f"The interval is across seeds ({counts[0]} and {counts[1]})."
    if estimates[0] and estimates[1]:
        return estimates[0] - estimates[1], basis
    if replicated := estimates[0] or estimates[1]:  # Assume that both have its variance.
        mean = fmean(first.get_values(key)) - fmean(second.get_values(key))
        standard_error = max(
            replicated.standard_error * math.sqrt(max(counts) + 1),
            math.hypot(first.get_evaluation_error(key), second.get_evaluation_error(key)),
        )
        return Estimate(mean, standard_error, replicated.degrees_of_freedom), basis
    estimates = [
        run.get_estimate(key)
        for run in (*first.runs, *second.runs)
        if run.summary.get(key) is not None
    ]
    basis = "The interval covers evaluation noise only: other seeds may rank differently."
    return (estimates[0] - estimates[1] if estimates[0] and estimates[1] else None), basis


def _describe_run(run: RunRecord, measure: Measure) -> Verdict:
    interval = run.get_interval(measure.key)
    interval_text = f"95% interval {format_interval(interval)}; " if interval else ""
    initial_value = run.summary.get(measure.key.removesuffix("_after") + "_before")
    return Verdict(
        f"{run.name} finished with {measure.title} {format_value(run.summary[measure.key])} "
        f"({interval_text}{measure.direction} is better).",
        "" if initial_value is None else f"Before training it was {format_value(initial_value)}.",
    )


def _describe_comparisons(results: Sequence[ComparisonResult]) -> Verdict:
    caveat = TRAINED_ON_CAVEAT if any(result.verdict_prefix for result in results) else ""
    headline = " ".join(result.describe_outcome() for result in results)
    return Verdict(headline, f"A tie counts as half a win. {caveat}".strip())


def _describe_progress(run: RunRecord) -> str:
    latest = get_latest_metrics(run.metrics)
    key = next((key for key in STEP_KEYS if latest.get(key)), None)
    unit = "episodes" if key == "episodes" else "steps"
    progress = f" at {format_value(latest[key])} {unit}" if key else ""
    return f"{run.name} is {run.state}{progress}"
