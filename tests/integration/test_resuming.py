"""A real job resumes by content, and a failed start does not block its directory."""

import shutil
import sys
from pathlib import Path

import pytest

from rlhf.launch import launch
from rlhf.lm.config import RewardConfig
from rlhf.lm.reward import train_reward_model
from rlhf.lm.training.optimizer import ScheduledOptimizer
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import get_run_status, read_metrics

pytestmark = pytest.mark.slow


@pytest.fixture
def run_recipe(tiny_model_path, synthetic_preferences_path, tmp_path, monkeypatch):
    """`run_recipe(flags)` runs `lm_reward`. The working directory has its model and data."""
    shutil.copytree(tiny_model_path(), tmp_path / "project" / "base")
    shutil.copy(synthetic_preferences_path, tmp_path / "project" / "rows.jsonl")
    monkeypatch.chdir(tmp_path / "project")

    def run_with_flags(flags):
        monkeypatch.setattr(sys, "argv", ["lm_reward", *flags.split()])
        defaults = RewardConfig(model="base", data="rows.jsonl", batch_size=60, out=Path("run"))
        launch(train_reward_model, defaults)

    return run_with_flags


@pytest.fixture
def stopped_run(run_recipe, monkeypatch):
    save_checkpoint = RunDirectory.save_checkpoint

    def save_then_interrupt(run, state):
        save_checkpoint(run, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(RunDirectory, "is_checkpoint_due", lambda _: True)
        patch.setattr(RunDirectory, "save_checkpoint", save_then_interrupt)
        run_recipe("")
    return Path("run").resolve()


@pytest.mark.parametrize("flags", ["", "--model copy/base --data copy/rows.jsonl"])
def test_run_resumes_from_another_directory(run_recipe, stopped_run, monkeypatch, flags):
    first_step_metrics = read_metrics(stopped_run)
    monkeypatch.chdir("..")
    shutil.copytree("project", "copy", copy_function=shutil.copyfile)
    run_recipe(f"--resume --out project/run {flags}")
    assert get_run_status(stopped_run) == "finished"
    assert read_metrics(stopped_run)[:1] == first_step_metrics


def test_resume_refuses_model_edited_in_place(run_recipe, stopped_run, capsys):
    weights = Path("base/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(SystemExit, match="2"):
        run_recipe("--resume")
    assert "the model changed" in capsys.readouterr().err


def test_corrected_command_runs_after_failure_in_first_step(run_recipe, monkeypatch):
    def fail_step(_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ScheduledOptimizer, "step", fail_step)
        run_recipe("")
    run_recipe("--lora")
    assert get_run_status(Path("run")) == "finished"
