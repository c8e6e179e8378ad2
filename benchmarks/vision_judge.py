"""Train a policy from a vision-language judge, beside its controls.

    python benchmarks/vision_judge.py runs/vision_judge

One store of scripted labels on an untrained policy's clips is shared by all seeds. The `judge` runs
fit a head to it, and train their reward models on the judge's labels only. The `seed_labels` runs
train theirs on that store only. The same command resumes after an interruption.
"""

import json
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
import tyro

from rlhf.judging.calibration import estimate_calibration
from rlhf.judging.diagnostics import JudgeDiagnostics
from rlhf.runs.files import CONFIG, read_json
from rlhf.runtime.devices import get_default_device
from rlhf_control import CustomConfig, train
from rlhf_control.algorithms.policy import ActorCriticPolicy
from rlhf_control.envs.base import VectorEnvOptions
from rlhf_control.evaluation import evaluate_policy
from rlhf_control.judge.clip_judge import ClipJudge
from rlhf_control.judge.config import ClipJudgeOptions
from rlhf_control.judge.prompts import ClipPrompts
from rlhf_data import Preference, Store

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "In which clip is the red ball closer to the green square?"
OPTIONS = ClipJudgeOptions(frames=1, image_size=128)
STEPS, SEED_LABEL_COUNT, JUDGE_LABEL_COUNT, SEED_STORE_SEED = 50_000, 100, 150, 100
ZERO_SHOT_PAIR_COUNTS = {128: 60, 512: 30}
"""By image size. 512 pixels is the model's own size."""
CLIP_TUNE = ("queries.clip_steps=5",)
REWARD_TUNE = (
    "reward.first_epochs=200",
    "reward.learning_rate=0.005",
    "reward.l2=0.0001",
    "reward.reads_actions=false",
)
"""With the preset's values, so short a run underfits both the judge's and the seed labels."""


def create_config(out: Path, seed: int, **flags: Any) -> CustomConfig:
    defaults = {"steps": STEPS, "tune": CLIP_TUNE, "lockstep": True}
    env, resume = f"{BENCHMARK_DIRECTORY / 'ball_env.py'}:BallEnv", (out / CONFIG).exists()
    return CustomConfig(env=env, out=out, seed=seed, resume=resume, **defaults | flags)


def evaluate_untrained_policy(config: CustomConfig) -> float:
    task = config.create_task()
    hyperparameters = config.resolve_hyperparameters(task)
    torch.manual_seed(config.seed)
    options = VectorEnvOptions(hyperparameters.evaluation_episodes, config.seed)
    with closing(task.create_env(options)) as env:
        result = evaluate_policy(ActorCriticPolicy(env.spec, hyperparameters.policy), env)
    return fmean(episode["true_return"] for episode in result.episodes)


def measure_zero_shot(store: Store, image_size: int, pair_count: int) -> dict[str, Any]:
    """Compare the pairwise judge, with no head, with the first `pair_count` labels of `store`."""
    prompts = ClipPrompts(QUESTION, "", replace(OPTIONS, image_size=image_size))
    judge, diagnostics = ClipJudge(MODEL, prompts, get_default_device()), JudgeDiagnostics()
    answers = list(store.answers())[:pair_count]
    results = judge.label_clips(store, [answer.preference.query for answer in answers])
    labels = [result for result in results if isinstance(result, Preference)]
    for answer, label in zip(answers, labels, strict=True):
        diagnostics.add_judgement(label)
        diagnostics.add_known_labels(label, answer.preference, str(answer.id).encode())
    metrics = diagnostics.compute_metrics()
    names = "agreement", "agreement_interval", "compared", "picks_first", "label_mass"
    has_signal = estimate_calibration(labels).has_signal
    return {name: metrics[name] for name in names} | {"has_signal": has_signal}


def measure_pointwise_agreement(store: Store) -> float:
    """Return the agreement of the logits of "Yes" and "No" that a head's audit records keep."""
    diagnostics = JudgeDiagnostics()
    for answer in store.answers():
        query, audit = answer.preference.query, answer.preference.audit
        scores = [rating["logits"][0] - rating["logits"][1] for rating in audit["ratings"]]
        judged, known = (Preference.ranking(query, x) for x in (scores, audit["true_returns"]))
        diagnostics.add_known_labels(judged, known, str(answer.id).encode())
    return diagnostics.compute_metrics()["agreement"]


def get_judge_flags(directory: Path, seed_store: Store) -> dict[str, Any]:
    options = replace(
        OPTIONS, fit_labels=seed_store.directory, feature_cache=directory / "features"
    )
    flags = {"labeller": f"judge:{MODEL}", "question": QUESTION, "judge": options}
    return flags | {"labels": JUDGE_LABEL_COUNT}


def run_preset(directory: Path, seed_store: Store, seed: int) -> dict[str, Any]:
    """Train on the judge's labels with the preset's steps, clip length and reward model."""
    flags = get_judge_flags(directory, seed_store) | {"steps": None, "tune": ()}
    summary = train(create_config(directory / f"preset-{seed}", seed, **flags))
    return {name: summary[name] for name in ("true_return", "judge")}


def run_seed(directory: Path, seed_store: Store, seed: int) -> dict[str, Any]:
    flags: dict[str, dict[str, Any]] = {
        "true_reward": {"reward": "true"},
        "seed_labels": {
            "store": seed_store.directory,
            "labels": 0,
            "tune": CLIP_TUNE + REWARD_TUNE,
        },
        "judge": get_judge_flags(directory, seed_store) | {"tune": CLIP_TUNE + REWARD_TUNE},
    }
    configs = {
        name: create_config(directory / f"{name}-{seed}", seed, **flags[name]) for name in flags
    }
    summaries = {name: train(config) for name, config in configs.items()}
    scores = {name: summary["true_return"] for name, summary in summaries.items()}
    return {
        "true_return": {"untrained": evaluate_untrained_policy(configs["true_reward"]), **scores},
        "fitted_head": summaries["judge"]["judge"],
        "pointwise_agreement": measure_pointwise_agreement(Store(configs["judge"].out / "store")),
    }


def main(
    directory: Path,
    /,
    seeds: tuple[int, ...] = (0, 1, 2),
    image_sizes: tuple[Literal[128, 512], ...] = (128, 512),
    results: Path = BENCHMARK_DIRECTORY / "results" / "vision-judge.json",
) -> None:
    """Run the experiment, and write its results after each part.

    Args:
        directory: Receives the runs.
        seeds: The seeds of the training runs.
        image_sizes: The sizes at which the judge is measured with no head.
        results: The JSON file to write. Parts that it already has are skipped.
    """
    seed_flags = {"labels": SEED_LABEL_COUNT, "no_online_labels": True, "record_frames": True}
    train(create_config(directory / "seed_store", SEED_STORE_SEED, steps=16_384, **seed_flags))
    seed_store = Store(directory / "seed_store" / "store")
    parts = {f"seed_{seed}": partial(run_seed, directory, seed_store, seed) for seed in seeds}
    parts[f"preset_{seeds[0]}"] = partial(run_preset, directory, seed_store, seeds[0])
    for size in image_sizes:
        count = ZERO_SHOT_PAIR_COUNTS[size]
        parts[f"pairwise_{size}"] = partial(measure_zero_shot, seed_store, size, count)
    report = read_json(results) if results.exists() else {"model": MODEL, "question": QUESTION}
    for name, run_part in parts.items():
        if name not in report:
            report[name] = run_part()
            results.write_text(json.dumps(report, indent=1) + "\n")
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    tyro.cli(main)
