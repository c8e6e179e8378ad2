"""Invented run directories, for the tests of `rlhf report` and `rlhf status`."""

import json
from statistics import fmean


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def write_run(directory, job, summary=None, metrics=(), **flags):
    """Write a run of the config class named `job`. Without `summary` it is a stopped run."""
    directory.mkdir(parents=True)
    config = {"version": 2, "job": job, "out": str(directory), "seed": 0, **flags}
    config["run"] = {"start_date": "2020-01-01"}
    (directory / "config.json").write_text(json.dumps(config))
    write_json_lines(directory / "metrics.jsonl", metrics)
    if summary is not None:
        (directory / "summary.json").write_text(json.dumps(summary))
    return directory


def write_control_run(directory, episode_returns, training_returns=(), **flags):
    """Write a finished MuJoCo run whose evaluation episodes had `episode_returns`."""
    metrics = [
        {"steps": 1000 * (index + 1), "true_return": value}
        for index, value in enumerate(training_returns)
    ]
    flags = {"task": "reacher", "reward": "learned", "labels": 700} | flags
    write_run(directory, "MujocoConfig", {"true_return": fmean(episode_returns)}, metrics, **flags)
    episodes = [{"true_return": value} for value in episode_returns]
    write_json_lines(directory / "evaluation.jsonl", episodes)
    return directory
