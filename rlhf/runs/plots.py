"""Learning curves, for the end of a run, the report and the study page."""

import base64
import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from rlhf.runs.panels import AXIS_LABELS, Metrics, Panel, get_points, select_panels

type Curve = tuple[NDArray[np.float64], NDArray[np.float64]]

COLORS = tuple(TABLEAU_COLORS.values())
PANEL_INCHES = (4.4, 2.8)
MAX_POINTS_WITH_MARKERS = 20
MAX_PLOTTED_POINTS = 400
CHANCE_ACCURACY = 0.5
SMOOTHING_FRACTION = 0.05
"""The width of the moving average, as a fraction of the curve's points."""


def plot_learning_curves(runs: Mapping[str, Metrics]) -> Figure:
    """Return one figure of every panel for which `runs` have data, with a line for each name."""
    panels = select_panels(list(runs.values()))
    column_count = 2 if len(panels) > 1 else 1
    row_count = max(1, math.ceil(len(panels) / column_count))
    size = PANEL_INCHES[0] * column_count, PANEL_INCHES[1] * row_count
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    for number, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(row_count, column_count, number)
        _draw_panel(axes, panel, [[metrics] for metrics in runs.values()])
    if len(runs) > 1:
        handles = [Line2D([], [], color=COLORS[i % len(COLORS)]) for i in range(len(runs))]
        legend = figure.legend(handles, list(runs), loc="outside lower center", ncols=4)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def render_panel(panel: Panel, conditions: Sequence[Sequence[Metrics]]) -> str:
    """Return a chart as an SVG data URI.

    Args:
        panel: The metric to plot.
        conditions: For each color in `COLORS`, the metrics of each seed.
    """
    figure, buffer = Figure(figsize=PANEL_INCHES), io.BytesIO()
    figure.subplots_adjust(left=0.15, right=0.95, bottom=0.18, top=0.88)
    _draw_panel(figure.add_subplot(), panel, conditions)
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return encode_data_uri(buffer.getvalue(), "image/svg+xml")


def encode_data_uri(content: bytes, media_type: str) -> str:
    """Return `content` as a base64 data URI of the MIME type `media_type`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def interpolate_curves(curves: Sequence[Curve]) -> Curve:
    """Return common x values [N], and the y values of `curves` at them [len(curves), N].

    A curve is NaN outside its own range, so that a shorter run is not extrapolated.
    """
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    if len(grid) > MAX_PLOTTED_POINTS:
        grid = np.linspace(grid[0], grid[-1], MAX_PLOTTED_POINTS)
    return grid, np.stack([np.interp(grid, xs, ys, left=np.nan, right=np.nan) for xs, ys in curves])


def _draw_panel(axes: Axes, panel: Panel, conditions: Sequence[Sequence[Metrics]]) -> None:
    for index, seeds in enumerate(conditions):
        all_points = filter(None, (get_points(metrics, panel) for metrics in seeds))
        curves = [_create_curve(points, panel.is_smoothed) for points in all_points]
        color = COLORS[index % len(COLORS)]
        if curves and panel.x_key != "held_out_kl":
            grid, values = interpolate_curves(curves)
            has_data = ~np.isnan(values).all(axis=0)
            grid, values = grid[has_data], values[:, has_data]
            lower, upper = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
            axes.fill_between(grid, lower, upper, color=color, alpha=0.2, linewidth=0)
            curves = [(grid, np.nanmean(values, axis=0))]
        for xs, ys in curves:  # KL is not monotonic, so its seeds are drawn separately.
            axes.plot(xs, ys, color=color, marker="o" if len(xs) < MAX_POINTS_WITH_MARKERS else "")
    if panel.y_key.endswith("accuracy"):
        axes.axhline(CHANCE_ACCURACY, color="gray", linestyle="--", linewidth=1)
    axes.set_title(panel.title, loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel(AXIS_LABELS.get(panel.x_key, panel.x_key))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if panel.x_key != "held_out_kl":
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _create_curve(points: Sequence[tuple[float, float]], is_smoothed: bool) -> Curve:
    xs, ys = np.array(points, dtype=np.float64).T
    radius = int(len(ys) * SMOOTHING_FRACTION / 2) if is_smoothed else 0
    if not radius:
        return xs, ys
    sums, indices = np.concatenate([[0], ys.cumsum()]), np.arange(len(ys))
    starts, stops = (indices - radius).clip(min=0), (indices + radius + 1).clip(max=len(ys))
    return xs, (sums[stops] - sums[starts]) / (stops - starts)
