"""Two real processes, joined by gloo, beside one process on the same total batch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from rlhf.runs.files import read_json_lines, read_metrics
from rlhf_data import Store

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SHARDED_JOBS = ["sft", "reward", "dpo", "ppo", "grpo"]


def run_distributed(process_count, *command):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr"]
    python_path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.getenv("PYTHONPATH")]))
    return subprocess.run(
        [*launcher, "127.0.0.1", f"--nproc-per-node={process_count}", *map(str, command)],
        env=os.environ | {"ACCELERATE_USE_CPU": "true", "PYTHONPATH": python_path},
        timeout=900,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def output_directories(tiny_model_path, tmp_path_factory):
    """The results of `distributed_jobs.py`, with one process and with two."""
    root = tmp_path_factory.mktemp("distributed")
    script = Path(__file__).with_name("distributed_jobs.py")
    for count in 1, 2:
        result = run_distributed(count, script, tiny_model_path(), root / str(count))
        assert result.returncode == 0, result.stderr
    return root / "1", root / "2"


def read_scalars(run_directory):
    lines = [*read_metrics(run_directory), json.loads((run_directory / "summary.json").read_text())]
    return [
        {name: x for name, x in line.items() if name != "seconds" and isinstance(x, int | float)}
        for line in lines
    ]


@pytest.mark.parametrize(
    "job",
    [*SHARDED_JOBS, "reward-lora", "rloo", *(f"{x}-fsdp" for x in [*SHARDED_JOBS, "grpo-vllm"])],
)
def test_language_model_job_on_two_processes_equals_one(output_directories, tiny_model_path, job):
    directories = [directory / job for directory in output_directories]
    paths = [Path(tiny_model_path()), *(directory / "model" for directory in directories)]
    name = "model.layers.0.mlp.up_proj.weight"
    initial, expected, actual = (load_file(path / "model.safetensors")[name] for path in paths)
    change = (expected - initial).norm()
    assert change > 0.01 and (actual - expected).norm() < 0.01 * change
    for expected_line, line in zip(*map(read_scalars, directories), strict=True):
        assert line == pytest.approx(expected_line, abs=2e-3, rel=1e-3)


def test_label_data_on_two_processes_writes_each_label_once_in_order(output_directories):
    outputs = [read_json_lines(path / "judge" / "labels.jsonl") for path in output_directories]
    assert [line["prompt"] for line in outputs[1]] == [f"q{number}" for number in range(13)]
    comparisons = (torch.tensor([line["comparisons"] for line in lines]) for lines in outputs)
    torch.testing.assert_close(*comparisons)


@pytest.mark.parametrize("algorithm", ["a2c", "ppo", "trpo"])
def test_control_update_on_two_processes_equals_one(output_directories, algorithm):
    single, double = output_directories
    initial = load_file(single / f"{algorithm}-before-0.safetensors")
    expected = load_file(single / f"{algorithm}-after-0.safetensors")
    first, second = (load_file(double / f"{algorithm}-after-{rank}.safetensors") for rank in (0, 1))
    assert (expected["actor.head.weight"] - initial["actor.head.weight"]).abs().max() > 1e-3
    torch.testing.assert_close(first, expected, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_custom_env_on_two_processes_learns_a_planted_reward_from_one_store(tmp_path):
    command = [ROOT / "recipes" / "custom_env.py", "--env", f"{ROOT}/tests/toys.py:Target"]
    command += ["--steps", 30_000, "--labels", 200, "--out", tmp_path]
    command += ["--tune", "policy.environments=15"]
    result = run_distributed(2, *command)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("true_return:") == 1
    answers = list(Store(tmp_path / "store").answers())
    assert len({answer.query_id for answer in answers}) == len(answers) == 200
    assert json.loads((tmp_path / "summary.json").read_text())["true_return"] > -4.5

    repeated = run_distributed(2, *command)
    assert repeated.returncode != 0 and "--resume" in repeated.stderr
