"""The report's tables: results by run and condition, and responses before and after training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from rlhf.markup.conversation import render_prompt, render_response
from rlhf.runs.files import read_json_lines
from rlhf.runs.report.grouping import Condition
from rlhf.runs.report.measures import (
    VERDICT_MEASURES,
    Measure,
    format_interval,
    format_value,
    get_measure,
)
from rlhf.runs.report.records import RunRecord
from rlhf_data import Response, ResponseDetails

SAMPLES = "samples.jsonl"


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""


@dataclass(frozen=True)
class ResultTable:
    column_titles: list[str]
    rows: list[tuple[Measure, list[Cell]]]


@dataclass(frozen=True)
class Sample:
    prompt: Markup
    responses: list[tuple[str, Markup, str]]
    """The title, the HTML and the scores of the response at each stage of training."""


def build_result_table(conditions: Sequence[Condition]) -> ResultTable:
    """Return a column for the mean of each replicated one of `conditions`, then for each run.

    Only finished runs count.
    """
    runs = [run for condition in conditions for run in condition.runs if run.summary]
    replicated = [item for item in conditions if sum(bool(run.summary) for run in item.runs) > 1]
    columns: list[RunRecord | Condition] = [*replicated, *runs]
    summary_keys = dict.fromkeys(key for run in runs for key in run.summary)
    comparison = runs[0].comparison if runs else None
    named_measures = comparison.get_measures() if comparison else {}
    verdict_keys = [measure.key for measure in VERDICT_MEASURES if measure.key in summary_keys]
    omitted_keys = {f"{key}_interval" for key in summary_keys} | {"a", "b"}
    rows = [
        (named_measures.get(key, get_measure(key)), [_build_cell(x, key) for x in columns])
        for key in dict.fromkeys([*verdict_keys, *summary_keys])
        if key not in omitted_keys
    ]
    titles = [
        f"mean of {column.name}" if isinstance(column, Condition) else column.name
        for column in columns
    ]
    return ResultTable(titles, rows)


def build_samples(run: RunRecord) -> list[Sample]:
    """Return each held-out prompt of `run` with its first and its latest sampled response."""
    stages: dict[int, list[dict[str, Any]]] = {}
    for row in read_json_lines(run.directory / SAMPLES):
        stages.setdefault(row.get("episodes", 0), []).append(row)
    episode_counts = sorted({min(stages), max(stages)}) if stages else []
    return [
        Sample(render_prompt(rows[0]["prompt"]), list(map(_describe_response, rows)))
        for rows in zip(*(stages[count] for count in episode_counts), strict=False)
    ]


def _build_cell(column: RunRecord | Condition, key: str) -> Cell:
    value: object
    if isinstance(column, RunRecord):
        value, interval = column.summary.get(key), column.get_interval(key)
    elif estimate := column.get_estimate(key):
        value, interval = estimate.mean, estimate.interval if get_measure(key).direction else None
    else:
        value, interval = None, None
    return Cell(format_value(value), format_interval(interval) if interval else "")


def _describe_response(row: dict[str, Any]) -> tuple[str, Markup, str]:
    details = ResponseDetails(
        row.get("reasoning", ""), tuple(row.get("tool_calls", ())), row.get("finished", True)
    )
    scores = ", ".join(
        f"{name} {format_value(value)}"
        for name, value in row.items()
        if name != "episodes" and type(value) in (int, float)
    )
    if "episodes" not in row:  # An offline job samples once, at its end.
        title = "After training"
    else:
        title = f"After {row['episodes']:,} episodes" if row["episodes"] else "Before training"
    return title, render_response(Response(row["response"], details)), scores
