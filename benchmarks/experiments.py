"""Run the experiments of docs/results.md. The same command resumes after an interruption.

    python benchmarks/experiments.py --again 'pong-*' 'sentiment-*'

Each finished run's summary is copied to benchmarks/results/. Without --again, a run that has one
there is skipped. Without a pattern, the experiments are listed.
"""

import fnmatch
import json
import shlex
import subprocess
import sys
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import tyro

from rlhf.runs.files import SUMMARY, read_json, read_metrics

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
SEEDS = 0, 1, 2
TASKS = "hopper", "walker", "cheetah", "swimmer", "ant", "reacher", "pendulum", "double-pendulum"
LARGE_BUDGET_TASKS = "cheetah", "reacher", "double-pendulum"
ABLATION_TASKS = "cheetah", "reacher"
ABLATION_FLAGS = [
    "random-queries",
    "no-ensemble",
    "no-online-labels",
    "no-l2",
    "one-step-clips",
    "regression",
]
ABLATIONS = {name: f"--{name}" for name in ABLATION_FLAGS} | {"mistakes": "--labeller mistake"}
CUSTOM_ENVS = {
    "cartpole": "CartPole-v1",
    "acrobot": "Acrobot-v1",
    "swing-up": "Pendulum-v1",
    "mountain-car": "MountainCar-v0",
    "point-goal": f"{BENCHMARK_DIRECTORY}/goal_env.py:PointGoal",
}
GAMES = "pong", "beam_rider", "breakout", "enduro", "qbert", "seaquest", "space_invaders"
PONG_LABELS = 700, 350, 175
DPO_BETAS = 0.1, 0.3, 1.0
CURVE_METRICS = ("steps", "true_return", "true_reward", "reward"), ("held_out_kl", "held_out_gold")
CURVE_POINTS = 20


def get_experiments(data: Path, runs: Path) -> dict[str, str]:
    """Return each experiment's script and flags by name, with dependencies first."""
    return (
        _get_mujoco_experiments()
        | _get_custom_experiments()
        | _get_atari_experiments()
        | _get_sentiment_experiments(runs)
        | _get_grpo_experiments()
        | _get_public_data_experiments(data, runs)
    )


def _get_mujoco_experiments() -> dict[str, str]:
    commands = {}
    for task, seed in product(TASKS, SEEDS):
        budgets = (350, 700, 1400) if task in LARGE_BUDGET_TASKS else (350, 700)
        conditions = {"true": "--reward true"} | {
            str(count): f"--labels {count}" for count in budgets
        }
        for condition, flags in (
            conditions | (ABLATIONS if task in ABLATION_TASKS else {})
        ).items():
            commands[f"{task}-{condition}-{seed}"] = (
                f"mujoco_task --task {task} {flags} --seed {seed}"
            )
    for env, seed in product(("Hopper-v5", "HalfCheetah-v5"), (1, 2, 3)):
        commands[f"stock-{env}-{seed}"] = (
            f"custom_env --env {env} --reward true --steps 1000000 --seed {seed}"
        )
    return commands | {recipe: recipe for recipe in ("hopper_backflip", "cheetah_one_leg")}


def _get_custom_experiments() -> dict[str, str]:
    conditions = {"300": "--labels 300", "true": "--reward true"}
    sac_flags = "--env Pendulum-v1 --algorithm sac --labels 100 --steps 40000"
    return {f"sac-swing-up-{seed}": f"custom_env {sac_flags} --seed {seed}" for seed in SEEDS} | {
        f"custom-{name}-{condition}-{seed}": f"custom_env --env {env} {flags} --seed {seed}"
        for seed, (name, env), (condition, flags) in product(
            SEEDS, CUSTOM_ENVS.items(), conditions.items()
        )
    }


def _get_atari_experiments() -> dict[str, str]:
    commands = {f"{game}-0": f"atari --game {game}" for game in GAMES}
    commands |= {f"{game}-true-0": f"atari --game {game} --reward true" for game in GAMES}
    commands |= {f"pong-{count}-0": f"atari_pong --labels {count}" for count in PONG_LABELS}
    commands["pong-350-no-rare-clips-0"] = "atari_pong --labels 350 --tune queries.rare_share=0"
    offline = "atari_pong --labels 700 --no-online-labels"
    commands["pong-no-online-labels-0"] = offline
    commands["pong-no-online-labels-unattenuated-0"] = f"{offline} --tune reward.network.still=1"
    return commands | {"enduro_keep_pace": "enduro_keep_pace"}


def _get_sentiment_experiments(runs: Path) -> dict[str, str]:
    commands = {f"sentiment-{seed}": f"lm_sentiment --seed {seed}" for seed in SEEDS}
    commands["sentiment-ai"] = "lm_sentiment --labeller ai"
    commands["sentiment-ai-hard"] = "lm_sentiment --labeller ai --hard-labels"
    source = f"--source {runs}/sentiment-0"
    commands["sentiment-best-of-n"] = f"sentiment_baselines {source}"
    for beta in DPO_BETAS:
        commands[f"sentiment-dpo-{beta}"] = f"sentiment_baselines {source} --dpo-beta {beta}"
    for (condition, flag), seed in product({"whole": "", "pairs": "--as-pairs"}.items(), SEEDS):
        commands[f"rankings-{condition}-{seed}"] = f"ranking_batches {source} {flag} --seed {seed}"
    return commands


def _get_public_data_experiments(data: Path, runs: Path) -> dict[str, str]:
    hh = f"--data {data}/hh-harmless/test.jsonl.gz --held-out 0.2"
    commands = {f"reward-hh-{seed}": f"lm_reward {hh} --seed {seed}" for seed in SEEDS[:2]}
    for seed in SEEDS[:2]:
        commands[f"reward-hh-head-only-{seed}"] = f"lm_reward {hh} --head-only --seed {seed}"
    commands["dpo-hh"] = f"lm_dpo {hh}"
    files = f"--data {runs}/data/hh-shorter-half.jsonl --eval-data {runs}/data/hh-held-out.jsonl"
    commands["dpo-hh-shorter-half"] = f"lm_dpo {files} --evaluations 0 --max-new-tokens 96"
    for name in "pandalm", "qa-feedback":  # Written by prepare_data.py.
        commands[f"reward-{name}"] = f"lm_reward --data {runs}/data/{name}.jsonl --held-out 0.2"
    commands["reward-pandalm-head-only"] = commands["reward-pandalm"] + " --head-only"
    return commands


def _get_grpo_experiments() -> dict[str, str]:
    return {
        "grpo-instructions": "lm_grpo --eval-prompts 192",
        "grpo-extraction": "grpo_extraction",
        "grpo-extraction-trl": "grpo_extraction --trainer trl",
    }


def run_experiment(name: str, commands: dict[str, str], runs: Path) -> None:
    """Run the experiment `name` to completion, after any whose run directory it reads."""
    out, (stem, *flags) = runs / name, shlex.split(commands[name])
    if (out / SUMMARY).exists():
        print(f"{name} has finished in {out}. Delete that directory to train it again.")
        return
    for dependency in commands:
        if f"{runs}/{dependency}" in flags:
            run_experiment(dependency, commands, runs)
    flags += ["--out", str(out), *(["--resume"] if (out / "config.json").exists() else [])]
    benchmark_script = BENCHMARK_DIRECTORY / f"{stem}.py"
    script = (
        benchmark_script
        if benchmark_script.exists()
        else BENCHMARK_DIRECTORY.parent / "recipes" / benchmark_script.name
    )
    subprocess.run([sys.executable, script, *flags], check=True)


def record_result(run: Path, result: Path) -> None:
    summary = read_json(run / SUMMARY) | get_curves(run)
    del summary["seconds"]  # Times need an idle machine: see docs/performance.md.
    result.parent.mkdir(parents=True, exist_ok=True)
    result.write_text(json.dumps(summary) + "\n")


def get_curves(run: Path) -> dict[str, Any]:
    """Return the run's learning curves, if any, as means over equal-sized bins of its log."""
    for names in CURVE_METRICS:
        if logged := [line for line in read_metrics(run) if names[0] in line]:
            bins = np.array_split(logged, min(CURVE_POINTS, len(logged)))
            return {
                "curves": {name: [_compute_mean(lines, name) for lines in bins] for name in names}
            }
    return {}


def _compute_mean(lines: Iterable[dict[str, float]], name: str) -> float | None:
    values = [line[name] for line in lines if name in line]
    return float(f"{fmean(values):.4g}") if values else None


def main(
    patterns: tuple[str, ...] = (),
    /,
    again: bool = False,
    data: Path = Path("data-sets"),
    runs: Path = Path("runs/experiments"),
    results: Path = BENCHMARK_DIRECTORY / "results",
) -> None:
    """Run the experiments whose names match.

    Args:
        patterns: Glob patterns of experiment names.
        again: Also run those that have a summary, and replace it.
        data: The directory of public data sets that docs/results.md describes.
        runs: The parent of the run directories.
        results: The directory of the summaries.
    """
    commands = get_experiments(data, runs)
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(commands, pattern)]:
        raise SystemExit(
            f"No experiment matches {', '.join(unknown)}. Omit the patterns to list them."
        )
    for name, command in commands.items():
        result = results / f"{name}.json"
        if not patterns:
            print(f"{'done' if result.exists() else '':5}{name:34}{command}")
        elif not any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            continue
        elif result.exists() and not again:
            print(f"{name} is recorded in {result}. Give --again to repeat it.")
        else:
            run_experiment(name, commands, runs)
            record_result(runs / name, result)


if __name__ == "__main__":
    tyro.cli(main)
