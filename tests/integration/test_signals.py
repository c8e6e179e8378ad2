"""Ctrl-C and SIGTERM under the real launchers."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from rlhf.runs.checkpoint import load_state
from rlhf.runs.files import get_run_status, read_metrics

pytestmark = pytest.mark.slow

RECIPE = """
import itertools, time
from rlhf.launch import launch
from rlhf.runs import checkpoint, directory
from rlhf.runs.config import RunConfig
from rlhf.runtime.distributed import broadcast_object

directory.CHECKPOINT_SECONDS = 3600

def train(config):
    with directory.RunDirectory(config) as run:
        for step in itertools.count(1):
            time.sleep(0.02)
            run.log(step=step)
            if broadcast_object(run.is_checkpoint_due()):
                run.save_checkpoint({"step": step})

launch(train, RunConfig(out="run"))
"""
ACCELERATE = ["accelerate.commands.launch", "--cpu"]
TORCHRUN = ["torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]


@pytest.mark.parametrize(
    ("launcher", "send_signal", "signal_number"),
    [
        pytest.param(ACCELERATE, os.killpg, signal.SIGINT, id="accelerate-ctrl-c"),
        pytest.param(ACCELERATE, os.kill, signal.SIGTERM, id="accelerate-sigterm"),
        pytest.param(TORCHRUN, os.killpg, signal.SIGINT, id="two-processes-ctrl-c"),
    ],
)
def test_signal_saves_checkpoint_and_prints_advice(tmp_path, launcher, send_signal, signal_number):
    (tmp_path / "recipe.py").write_text(RECIPE)
    directory = tmp_path / "run"
    with subprocess.Popen(
        [sys.executable, "-m", *launcher, "recipe.py"],
        cwd=tmp_path,
        env=os.environ | {"ACCELERATE_USE_CPU": "true"},
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # It may be ignored.
    ) as process:
        while len(read_metrics(directory)) < 3:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        workers = psutil.Process(process.pid).children(recursive=True)
        send_signal(process.pid, signal_number)
        stderr = process.communicate(timeout=120)[1]
    assert not psutil.wait_procs(workers, timeout=10)[1]
    assert process.returncode != 0 and get_run_status(directory) == "stopped"
    assert stderr.count("Stopped. Run the same command with --resume") == 1
    assert "recipe.py" not in stderr  # No traceback from a worker.
    checkpoint = load_state(directory / "checkpoint.safetensors")
    assert checkpoint["state"]["step"] == read_metrics(directory)[-1]["step"]
