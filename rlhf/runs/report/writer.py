"""One self-contained HTML page about any number of runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from rlhf.markup.conversation import create_environment, read_stylesheet
from rlhf.runs.panels import select_panels
from rlhf.runs.plots import COLORS, encode_data_uri, render_panel
from rlhf.runs.report.grouping import Condition, TaskGroup, group_runs
from rlhf.runs.report.measures import format_value
from rlhf.runs.report.records import RunRecord, read_run, read_stages
from rlhf.runs.report.state import get_latest_metrics
from rlhf.runs.report.tables import build_result_table, build_samples
from rlhf.runs.report.verdict import compute_verdict
from rlhf_data.files import atomic_write

VIDEO = "video.mp4"


def write_report(run_directories: Sequence[Path], output_path: Path) -> None:
    """Write the report on the finished or live runs in `run_directories` to `output_path`."""
    directories = {directory.resolve(): directory for directory in run_directories}
    has_unique_names = len({resolved.name for resolved in directories}) == len(directories)
    runs = [
        read_run(directory, resolved.name if has_unique_names else str(directory))
        for resolved, directory in directories.items()
    ]
    environment = create_environment("rlhf.runs.report")
    environment.filters.update(format_value=format_value, latest=get_latest_metrics)
    html = environment.get_template("report.html").render(
        runs=runs,
        tasks=list(map(_describe_task, group_runs(runs))),
        colors=COLORS,
        stylesheet=Markup(read_stylesheet()),
    )
    with atomic_write(output_path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")


def _describe_task(task: TaskGroup) -> dict[str, Any]:
    stages = [stage for run in task.runs for stage in read_stages(run)]
    videos = {run.name: run.directory / VIDEO for run in task.runs}
    return {
        "group": task,
        "verdict": compute_verdict(task),
        "table": build_result_table(task.conditions),
        "charts": _render_charts(task.conditions),
        "videos": {
            name: encode_data_uri(path.read_bytes(), "video/mp4")
            for name, path in videos.items()
            if path.exists()
        },
        "samples": {
            run.name: samples for run in (*task.runs, *stages) if (samples := build_samples(run))
        },
        "stages": list(map(_describe_stage, stages)),
    }


def _describe_stage(stage: RunRecord) -> dict[str, Any]:
    conditions = [Condition("", [stage])]
    return {
        "run": stage,
        "table": build_result_table(conditions),
        "charts": _render_charts(conditions),
    }


def _render_charts(conditions: Sequence[Condition]) -> list[tuple[str, str]]:
    """Return the title and the image URI of each chart."""
    series = [[run.metrics for run in condition.runs] for condition in conditions]
    panels = select_panels([metrics for seeds in series for metrics in seeds])
    return [(panel.title, render_panel(panel, series)) for panel in panels]
