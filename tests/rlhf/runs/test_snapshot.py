import threading
from dataclasses import replace

import pytest
import torch

from rlhf.runs import checkpoint, snapshot
from rlhf.runs.config import RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import CHECKPOINT, read_metrics


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_SNAPSHOT_BYTES", 8)
    return RunConfig(out=tmp_path / "run")


def test_start_checkpoint_saves_the_state_at_the_call_while_training_continues(config, monkeypatch):
    may_write, save_state = threading.Event(), checkpoint.save_state
    monkeypatch.setattr(
        checkpoint, "save_state", lambda *args: may_write.wait(10) and save_state(*args)
    )
    state = {"weights": (torch.zeros(2),), "history": [1]}
    with RunDirectory(config) as run:
        run.log(step=1)
        run.start_checkpoint(state)
        state["weights"][0].add_(1)
        state["history"].append(2)
        run.log(step=2)
        assert not (config.out / CHECKPOINT).exists() and not run.is_checkpoint_due()
        may_write.set()
    with RunDirectory(replace(config, resume=True)) as run:
        loaded = run.load_checkpoint()
    assert loaded["history"] == [1] and loaded["weights"][0].tolist() == [0, 0]
    assert [line["step"] for line in read_metrics(config.out)] == [1]


def test_finish_deletes_a_checkpoint_that_was_being_written(config):
    with RunDirectory(config) as run:
        run.start_checkpoint({"weights": torch.zeros(2)})
        run.finish()
    assert not (config.out / CHECKPOINT).exists()


def test_start_checkpoint_reports_a_failed_write(config, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "save_state", raise_disk_full)
    with pytest.raises(OSError, match="No space"), RunDirectory(config) as run:
        run.start_checkpoint({"weights": torch.zeros(2)})


@pytest.mark.usefixtures("config")
def test_create_snapshot_skips_a_small_state_and_one_that_memory_cannot_hold():
    assert snapshot.create_snapshot({"weights": torch.zeros(1)}) is None
    assert snapshot.create_snapshot({"weights": torch.zeros(1).expand(2**50)}) is None
