"""Real processes that are killed, interrupted or out of disk, and then resumed."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rlhf.runs.files import get_run_status, read_json_lines, read_metrics
from rlhf_data import Store

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CHECKPOINT_EVERY_STEP = (
    "import rlhf.runs.directory, runpy, signal, sys; rlhf.runs.directory.CHECKPOINT_SECONDS = 0;"
    "signal.signal(signal.SIGINT, signal.default_int_handler);"  # A background job ignores it.
    "rlhf.runs.directory.CHECKPOINT_OVERHEAD = 1;"
    "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
)
JUDGE_SOURCE = """
import os, time
def logits(prompt):
    time.sleep(0.002)
    return prompt.split("Response 2")[0].count("+"), prompt.split("Response 2")[1].count("+")
"""


@pytest.fixture(params=["control", "reward", "ppo", "judge"])
def job(request, tiny_model_path, synthetic_preferences_path, tmp_path):
    """The job's name, its command, the file that records its progress, and its run directory."""
    (tmp_path / "functions.py").write_text(
        JUDGE_SOURCE + "def reward(prompts, texts): return map(len, texts)"
    )
    model = f"--model {tiny_model_path()} --data {synthetic_preferences_path}"
    recipe, *flags = {
        "control": f"custom_env --env {ROOT}/tests/toys.py:Target --steps 40000 --labels 200",
        "reward": f"lm_reward {model} --epochs 4 --held-out 0",
        "ppo": f"lm_ppo {model} --reward {tmp_path}/functions.py:reward "
        "--episodes 120 --batch-size 4 --max-new-tokens 3",
        "judge": f"rlaif_label --data {synthetic_preferences_path} "
        f"--model {tmp_path}/functions.py:logits",
    }[request.param].split()
    out = tmp_path / "run"
    command = [
        sys.executable,
        "-c",
        CHECKPOINT_EVERY_STEP,
        ROOT / "recipes" / f"{recipe}.py",
        *flags,
        "--out",
        out,
    ]
    progress_path = ".journal.jsonl" if request.param == "judge" else "checkpoint.safetensors"
    return request.param, command, out / progress_path, out


def signal_after_progress(command, progress_path, signal_number, rng):
    initial_mtime = progress_path.exists() and progress_path.stat().st_mtime_ns
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (
            progress_path.exists()
            and progress_path.stat().st_size
            and progress_path.stat().st_mtime_ns != initial_mtime
        ):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.15))
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        stderr = process.communicate(timeout=120)[1]
    assert not psutil.wait_procs(children, timeout=10)[1]
    return process.returncode, stderr


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def test_job_resumes_after_sigkill_and_full_disk(job):
    job_name, command, progress_path, out = job
    status, _ = signal_after_progress(command, progress_path, signal.SIGKILL, random.Random(0))
    assert status == -signal.SIGKILL and get_run_status(out) == "stopped"
    labels = list(Store(out / "store").answers()) if job_name == "control" else None

    command = [*command, "--resume"]
    disk_full = subprocess.run(
        command,
        preexec_fn=limit_file_size,
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert disk_full.returncode == 2 and disk_full.stderr.splitlines()[-1].startswith("error:"), (
        disk_full.stderr
    )
    if job_name == "control":
        status, stderr = signal_after_progress(
            command, progress_path, signal.SIGINT, random.Random(1)
        )
        assert status == 130 and "--resume" in stderr and "Traceback" not in stderr

    subprocess.run(command, check=True, timeout=300)
    summary, metrics = json.loads((out / "summary.json").read_text()), read_metrics(out)
    if job_name == "control":
        assert list(Store(out / "store").answers())[: len(labels)] == labels
        assert summary["labels"] == 200 and summary["true_return"] > -4.5
        assert [line["steps"] for line in metrics] == sorted(line["steps"] for line in metrics)
    elif job_name == "judge":
        prompts = [line["prompt"][0]["content"] for line in read_json_lines(out / "labels.jsonl")]
        assert prompts == [f"q{n}" for n in range(120)] and summary["agreement"] == 1
    elif job_name == "reward":
        assert [line["step"] for line in metrics] == list(range(1, 61))
    else:
        assert [line["episodes"] for line in metrics if "beta" in line] == list(range(4, 121, 4))
    assert not list(out.glob(".partial*"))
