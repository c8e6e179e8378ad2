"""Print the tables of docs/results.md that span many runs, and draw its plots.

    python benchmarks/figures.py

It reads benchmarks/results/. A table or plot covers whichever of its runs have finished.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from experiments import (
    ABLATION_TASKS,
    ABLATIONS,
    BENCHMARK_DIRECTORY,
    DPO_BETAS,
    GAMES,
    SEEDS,
    TASKS,
)
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlhf.runs.files import read_json

RESULTS = {path.stem: read_json(path) for path in (BENCHMARK_DIRECTORY / "results").glob("*.json")}
IMAGES = BENCHMARK_DIRECTORY.parent / "docs" / "images"
BUDGETS = {"true": "True reward", "350": "350 labels", "700": "700 labels", "1400": "1,400 labels"}
ATARI_RUNS = {
    "true-0": ("True reward", "k"),
    "0": ("2,000 labels", "C0"),
    "700-0": ("700 labels", "C1"),
    "350-0": ("350 labels", "C2"),
    "175-0": ("175 labels", "C4"),
    "no-online-labels-0": ("700 offline labels", "C3"),
}


def get_seed_results(name: str) -> list[dict[str, Any]]:
    """Return every seed's result, or an empty list if one is missing."""
    names = [f"{name}-{seed}" for seed in SEEDS]
    return [RESULTS[key] for key in names] if RESULTS.keys() >= set(names) else []


def get_returns(task: str, condition: str) -> list[float]:
    return [result["true_return"] for result in get_seed_results(f"{task}-{condition}")]


def compute_normalized_return(task: str, condition: str) -> float | None:
    """Return the median return, scaled so that an untrained policy is 0 and the true reward 1."""
    returns, baseline_returns = get_returns(task, condition), get_returns(task, "true")
    untrained_return = RESULTS["untrained"][task]["true_return"]
    return (
        (median(returns) - untrained_return) / (median(baseline_returns) - untrained_return)
        if returns and baseline_returns
        else None
    )


def format_number(value: float) -> str:
    return f"{round(value):,}" if abs(value) >= 30 or abs(value) < 0.5 else f"{value:.2f}"


def format_cell(task: str, condition: str) -> str:
    text, normalized_return = (
        "; ".join(map(format_number, get_returns(task, condition))),
        compute_normalized_return(task, condition),
    )
    return (
        text
        if condition == "true" or normalized_return is None
        else f"**{normalized_return:.0%}** ({text})"
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n")


def format_title(name: str) -> str:
    return name.replace("-", " ").replace("_", " ").capitalize().replace("l2", "L2")


def create_panels(titles: Sequence[str], columns: int, x: str) -> list[Axes]:
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(11, 2.9 * rows + 0.4), dpi=90, layout="constrained")
    panels = [figure.add_subplot(rows, columns, n + 1) for n in range(len(titles))]
    for axes, text in zip(panels, titles, strict=True):
        axes.set_title(text, loc="left", fontsize=11)
        axes.set_xlabel(x)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return panels


def plot_mean_and_range(
    axes: Axes, curves: Sequence[dict[str, Any]], x: str, y: str, **style: Any
) -> None:
    """Plot the mean over seeds, and shade their range."""
    if curves:
        xs, ys = (np.array([curve[name] for curve in curves], float) for name in (x, y))
        (line,) = axes.plot(xs.mean(0), ys.mean(0), **style)
        axes.fill_between(xs.mean(0), ys.min(0), ys.max(0), color=line.get_color(), alpha=0.12)


def get_seed_curves(name: str) -> list[dict[str, Any]]:
    return [result["curves"] for result in get_seed_results(name) if "curves" in result]


def get_run_curves(name: str) -> list[dict[str, Any]]:
    """Return one run's curves in the form of `get_seed_curves`."""
    return [RESULTS[name]["curves"]] if "curves" in RESULTS.get(name, {}) else []


def save_figure(panels: Sequence[Axes], path: Path) -> None:
    lines = {
        line.get_label(): line
        for axes in panels
        for line in axes.lines
        if line.get_label()[0] != "_"
    }
    if lines:
        figure = panels[0].get_figure(root=True)
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=7, frameon=False)
        figure.savefig(path)


def report_mujoco() -> None:
    rows = [
        [format_title(task), format_number(RESULTS["untrained"][task]["true_return"])]
        + [format_cell(task, condition) for condition in BUDGETS]
        for task in TASKS
    ]
    normalized_returns = (
        [compute_normalized_return(task, condition) for task in TASKS]
        for condition in list(BUDGETS)[1:]
    )
    means = ["" if None in column else f"**{fmean(column):.0%}**" for column in normalized_returns]
    print_table(["Task", "Untrained", *BUDGETS.values()], [*rows, ["Mean", "", "", *means]])
    panels = create_panels(list(map(format_title, TASKS)), 4, "steps")
    for axes, task in zip(panels, TASKS, strict=True):
        for color, (condition, label) in zip(("k", "C1", "C0", "C2"), BUDGETS.items(), strict=True):
            plot_mean_and_range(
                axes,
                get_seed_curves(f"{task}-{condition}"),
                "steps",
                "true_return",
                color=color,
                label=label,
            )
    save_figure(panels, IMAGES / "mujoco.png")


def report_ablations() -> None:
    conditions = {"700": "None"} | {condition: format_title(condition) for condition in ABLATIONS}
    rows = (
        [name, *(format_cell(task, condition) for task in ABLATION_TASKS)]
        for condition, name in conditions.items()
    )
    print_table(["Ablation", *map(format_title, ABLATION_TASKS)], rows)


def report_offline_labels() -> None:
    conditions = {
        "Online labels": "C0",
        "Offline labels": "C3",
        "Offline labels, unattenuated": "C1",
    }
    runs = {
        task: [get_seed_curves(f"{task}-700"), get_seed_curves(f"{task}-no-online-labels")]
        for task in ABLATION_TASKS
    }
    pong_names = "700", "no-online-labels", "no-online-labels-unattenuated"
    runs["pong"] = [get_run_curves(f"pong-{condition}-0") for condition in pong_names]
    rows = {"true_return": "true return", "true_reward": "true reward", "reward": "learned reward"}
    cells = list(product(rows, runs))
    panels = create_panels(
        [f"{format_title(task)}: {rows[y]}" for y, task in cells], len(runs), "steps"
    )
    for axes, (y, task) in zip(panels, cells, strict=True):
        for seed_curves, (label, color) in zip(runs[task], conditions.items(), strict=False):
            plot_mean_and_range(axes, seed_curves, "steps", y, color=color, label=label)
    save_figure(panels, IMAGES / "offline.png")


def format_score(name: str) -> str:
    """Format the evaluation score and, in parentheses, the final training score."""
    if not (run := RESULTS.get(name)):
        return ""
    training_score = run["curves"]["true_return"][-1]
    return f"**{format_number(run['true_return'])}** ({format_number(training_score)})"


def report_atari() -> None:
    panels, rows = create_panels(list(map(format_title, GAMES)), 4, "steps"), []
    for axes, game in zip(panels, GAMES, strict=True):
        untrained_return = RESULTS["untrained"][game]["true_return"]
        rows.append(
            [
                format_title(game),
                format_number(untrained_return),
                format_score(f"{game}-true-0"),
                format_score(f"{game}-0"),
            ]
        )
        axes.axhline(untrained_return, color="grey", linestyle=":", label="Random play")
        for condition, (label, color) in ATARI_RUNS.items():
            plot_mean_and_range(
                axes,
                get_run_curves(f"{game}-{condition}"),
                "steps",
                "true_return",
                color=color,
                label=label,
            )
    print_table(["Game", "Random play", "True reward", "2,000 labels"], rows)
    pong_names = sorted(name for name in RESULTS if name.startswith("pong-"))
    rows = [
        [f"`{name}`", f"{RESULTS[name]['labels']:,}", format_number(RESULTS[name]["true_return"])]
        for name in pong_names
    ]
    print_table(["Experiment", "Labels", "Score"], rows)
    save_figure(panels, IMAGES / "atari.png")


def report_rankings() -> None:
    panels, rows = create_panels(["Held-out loss", "Held-out accuracy"], 2, "epochs"), []
    for condition, label in {"whole": "Whole rankings", "pairs": "Shuffled pairs"}.items():
        if runs := get_seed_results(f"rankings-{condition}"):
            for axes, y in zip(panels, ("loss", "accuracy"), strict=True):
                plot_mean_and_range(axes, runs, "epoch", y, marker="o", label=label)
            rows.append(
                [label, *(f"{loss:.3f}" for loss in np.mean([run["loss"] for run in runs], axis=0))]
            )
            epochs = [f"{epoch:g}" for epoch in runs[0]["epoch"]]
    if rows:
        print_table(["Epochs", *epochs], rows)
    save_figure(panels, IMAGES / "rankings.png")


def report_sentiment() -> None:
    titles = ["Gold reward, by method", "Gold reward of PPO, by labels"]
    methods, labels = panels = create_panels(titles, 2, "KL divergence (nats)")
    ppo = "held_out_kl", "held_out_gold"
    for axes in panels:
        plot_mean_and_range(
            axes, get_run_curves("sentiment-0"), *ppo, marker="o", label="PPO, scripted labels"
        )
    dpo = [RESULTS[name] for beta in DPO_BETAS if (name := f"sentiment-dpo-{beta}") in RESULTS]
    if dpo:
        methods.plot(
            [run["kl"] for run in dpo], [run["gold_after"] for run in dpo], "C1s-", label="DPO"
        )
    if best := RESULTS.get("sentiment-best-of-n"):
        methods.plot(best["kl"], best["gold_after"], "C2^-", label="Best-of-n")
    for name, color, condition in (
        ("sentiment-ai", "C3", "soft"),
        ("sentiment-ai-hard", "C4", "hard"),
    ):
        plot_mean_and_range(
            labels,
            get_run_curves(name),
            *ppo,
            color=color,
            marker="o",
            label=f"The judge's {condition} labels",
        )
    if dpo or best:
        save_figure(panels, IMAGES / "sentiment.png")


if __name__ == "__main__":
    report_mujoco()
    report_ablations()
    report_offline_labels()
    report_atari()
    report_rankings()
    report_sentiment()
