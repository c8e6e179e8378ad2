"""Seconds for each command and Python call, on a small input and on one ten times as large.

    python benchmarks/commands.py

Command times include start-up and imports. The text is generated, and the model is distilgpt2.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import torch

from rlhf.lm.judge.interface import FunctionJudge
from rlhf.lm.judge.pairwise import label
from rlhf.lm.judge.prompts import Instructions
from rlhf.reward import bradley_terry
from rlhf.runs.config import RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf_control.takeaway import LearnedRewardWrapper, load_policy
from rlhf_data import Store
from rlhf_data.sources import read

TEXT, MODEL = "some ordinary words " * 5, "distilbert/distilgpt2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RECIPES = Path(__file__).resolve().parents[1] / "recipes"
Job = Callable[[], object]


def make_command(line: str) -> Job:
    program, *arguments = shlex.split(line)
    command = [Path(sys.executable).with_name(program), *arguments]
    return partial(subprocess.run, command, check=True, capture_output=True)


def write_pairs(count: int) -> str:
    rows = (
        {"prompt": f"{n} {TEXT}", "chosen": f"Yes, {TEXT}", "rejected": f"No, {TEXT}"}
        for n in range(count)
    )
    Path(f"{count}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"{count}.jsonl"


def write_run(line_count: int) -> str:
    with RunDirectory(RunConfig(out=Path(f"run-{line_count}"))) as run:
        for step in range(line_count):
            run.log(step=step, loss=1 / (1 + step))
    return f"run-{line_count}"


def run_policy(steps: int) -> None:
    env = LearnedRewardWrapper(gymnasium.make("CartPole-v1"), "cartpole", gamma=0.99)
    policy, (observation, _) = load_policy("cartpole", env), env.reset(seed=0)
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(policy(observation))
        observation = env.reset()[0] if terminated or truncated else observation


def make_jobs(scale: int) -> dict[str, Job]:
    large_source, small_source, run = (
        write_pairs(10_000 * scale),
        write_pairs(8 * scale),
        write_run(2000 * scale),
    )
    records = list(read(large_source))
    queries, store = (
        [record.query for record in records],
        Store.create(Path(f"store-{scale}"), {"kind": "text"}),
    )
    judge, instructions = FunctionJudge(lambda _: (0, 1)), Instructions.for_task("helpful_dialogue")
    sampling = f"--data {small_source} --max-new-tokens 16"
    sft = RECIPES / "lm_sft.py"
    return {
        "rlhf --help": make_command("rlhf --help"),
        "rlhf recipes": make_command("rlhf recipes"),
        "rlhf convert, 10,000 pairs": make_command(
            f"rlhf convert {large_source} out-{scale}.jsonl"
        ),
        "rlhf inspect, 10,000 pairs": make_command(f"rlhf inspect {large_source}"),
        "rlhf status, 2,000 lines": make_command(f"rlhf status {run}"),
        "rlhf report, 2,000 lines": make_command(f"rlhf report {run}"),
        "rlhf sample, 8 prompts": make_command(
            f"rlhf sample --model {MODEL} {sampling} --out s{scale}.jsonl"
        ),
        "rlhf score, 8 pairs": make_command(
            f"rlhf score --model {CLASSIFIER} --data {small_source}"
        ),
        "rlhf compare, 8 prompts": make_command(
            f"rlhf compare {MODEL} {MODEL} {sampling} --by reward --reward {CLASSIFIER} "
            f"--out c{scale}"
        ),
        "lm_sft, 8 rows": make_command(
            f"python {sft} --model {MODEL} --data {small_source} --out sft-{scale}"
        ),
        "read, 10,000 pairs": lambda: list(read(large_source)),
        "Store.add, 10,000 pairs": lambda: store.add(records, "scripted"),
        "Store.answers, 10,000 pairs": lambda: list(store.answers()),
        "bradley_terry.loss, 10,000 pairs": lambda: bradley_terry.loss(
            torch.zeros(len(records), 2),
            bradley_terry.Pairs.of([record.comparisons for record in records]),
        ),
        "label with a function, 10,000 pairs": lambda: label(judge, queries, instructions),
        "load_policy in LearnedRewardWrapper, 1,000 steps": partial(run_policy, 1000 * scale),
    }


def measure_seconds(job: Job) -> float:
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        os.chdir(directory)
        flags = "--env CartPole-v1 --steps 1 --labels 10 --out cartpole"
        make_command(f"python {RECIPES}/custom_env.py {flags}")()
        small, large = make_jobs(1), make_jobs(10)
        for name in small:
            small_seconds, large_seconds = map(measure_seconds, (small[name], large[name]))
            print(f"| {name} | {small_seconds:.2f} | {large_seconds:.2f} |", flush=True)
