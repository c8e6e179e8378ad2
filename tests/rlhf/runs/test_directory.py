import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date

import pytest

from rlhf.runs import directory
from rlhf.runs.config import PositiveInt, RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import get_run_status, read_json, read_metrics
from rlhf.runtime import interrupts
from rlhf_data import InputError, Preference, Query, Store


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    steps: PositiveInt = 3


@pytest.fixture
def config(tmp_path):
    return Config(out=tmp_path / "run")


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A background process inherits SIG_IGN."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def run_one_step(config):
    with RunDirectory(config) as run:
        run.log(step=1)


def test_load_checkpoint_drops_later_metrics(config):
    with RunDirectory(config) as run:
        run.log(step=1, loss=float("nan"))
        run.save_checkpoint({"step": 1})
        run.log(step=2)
    with RunDirectory(replace(config, resume=True)) as run:
        assert run.load_checkpoint() == {"step": 1}
    assert [(line["step"], line["loss"]) for line in read_metrics(config.out)] == [(1, None)]


@pytest.mark.parametrize("resume", [False, True])
def test_run_directory_refuses_locked_directory(config, resume):
    with RunDirectory(config):
        assert get_run_status(config.out) == "running"
        with pytest.raises(InputError, match="another process"):
            run_one_step(replace(config, resume=resume))
    assert get_run_status(config.out) == "stopped"


@pytest.mark.parametrize(
    ("changes", "message"),
    [({}, "holds a run"), ({"resume": True, "steps": 4}, "started with --steps 3")],
)
def test_run_directory_refuses_to_overwrite_or_reconfigure_run(config, changes, message):
    run_one_step(config)
    with pytest.raises(InputError, match=message):
        RunDirectory(replace(config, **changes))


@pytest.mark.parametrize("name", ["notes.txt", "config.json"])
def test_run_directory_refuses_directory_with_other_files(config, name):
    config.out.mkdir()
    (config.out / name).write_text("{}")
    with pytest.raises(InputError, match="not empty"):
        RunDirectory(config)


def test_run_directory_is_reusable_after_failure_before_first_step(config):
    with pytest.raises(MemoryError), RunDirectory(config) as run:
        run.check_input_fingerprints(data="wrong")
        run.write_json("settings.json", {})
        run.log(episodes=0, held_out_reward=0.5)
        Store.create(config.out / "store", {"kind": "clips"})
        (config.out / ".journal.jsonl").touch()
        raise MemoryError
    with RunDirectory(replace(config, steps=5)) as run:
        run.check_input_fingerprints(data="corrected")
        Store.create(config.out / "store", {"kind": "text"})
    assert read_json(config.out / "config.json")["steps"] == 5
    assert read_metrics(config.out) == []


@pytest.mark.parametrize("name", ["store", ".journal.jsonl", "notes.txt"])
def test_run_directory_never_deletes_labels_or_unknown_files(config, name):
    with RunDirectory(config):
        if name == "store":
            store = Store.create(config.out / name, {"kind": "text"})
            store.add([Preference.pair(Query(("a", "b")), 1.0)])
        else:
            (config.out / name).write_text("{}\n")
    with pytest.raises(InputError, match="add --resume"):
        run_one_step(config)
    assert (config.out / name).exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "format 3"),
        ({"step_count": 3}, r"config\.json: unknown key 'step_count'"),
        ({"job": "Other"}, "another recipe"),
    ],
)
def test_resume_refuses_unknown_stored_content(config, changes, message):
    with RunDirectory(config) as run:
        run.write_json("config.json", read_json(config.out / "config.json") | changes)
    with pytest.raises(InputError, match=message):
        RunDirectory(replace(config, resume=True))


def test_job_name_survives_renaming_config_class(config):
    @dataclass(frozen=True, kw_only=True)
    class RenamedConfig(Config):
        job_name = "Config"

    run_one_step(config)
    run_one_step(RenamedConfig(out=config.out, resume=True))
    assert len(read_metrics(config.out)) == 2


def test_start_date_is_that_of_first_start(config, monkeypatch):
    class EarlierDate(date):
        today = classmethod(lambda cls: date(2020, 2, 29))

    with monkeypatch.context() as patch:
        patch.setattr(directory, "date", EarlierDate)
        run_one_step(config)
    run = RunDirectory(replace(config, resume=True))
    assert run.start_date == date(2020, 2, 29) and not run.is_legacy


def test_is_legacy_persists_after_upgrade(config):
    config.out.mkdir()
    legacy = {"version": 1, "job": "Config", "out": "run", "steps": 3}
    (config.out / "config.json").write_text(json.dumps(legacy))
    os.utime(config.out / "config.json", (0, time.mktime(date(2020, 2, 29).timetuple())))
    for _ in range(2):
        with RunDirectory(replace(config, resume=True)) as run:
            assert run.is_legacy and run.start_date == date(2020, 2, 29)
            run.save_checkpoint({})
    assert read_json(config.out / "config.json")["version"] == 2


def test_check_input_fingerprints_refuses_changed_input(config):
    with RunDirectory(config) as run:
        run.check_input_fingerprints(data=[Query(("a", "b"))], model=["hash"])
    with RunDirectory(replace(config, resume=True)) as run:
        run.check_input_fingerprints(data=(Query(("a", "b")),))
        with pytest.raises(InputError, match="the model changed"):
            run.check_input_fingerprints(model=["other"])


@pytest.mark.parametrize(
    "signals", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGINT, signal.SIGTERM]]
)
def test_save_checkpoint_raises_after_writing_when_signaled(config, signals, capfd):
    with pytest.raises(KeyboardInterrupt), RunDirectory(config) as run:
        for step in range(5):
            for number in signals if step == 2 else []:
                signal.raise_signal(number)
            if run.is_checkpoint_due():
                run.save_checkpoint({"step": step})
    assert "--resume" in capfd.readouterr().err
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert RunDirectory(replace(config, resume=True)).load_checkpoint() == {"step": 2}


def test_second_sigint_raises_immediately(config, monkeypatch):
    monkeypatch.setattr(interrupts, "DUPLICATE_SIGNAL_SECONDS", 0)
    survived_count = 0
    with pytest.raises(KeyboardInterrupt), RunDirectory(config) as run:
        run.is_checkpoint_due()
        for _ in range(3):
            signal.raise_signal(signal.SIGINT)
            survived_count += 1
    assert survived_count == 1


@pytest.mark.parametrize("poll_count", [0, 3])
def test_signal_interrupts_job_that_is_not_polling(config, monkeypatch, poll_count):
    monkeypatch.setattr(interrupts, "MIN_POLL_TIMEOUT_SECONDS", 0.1)
    has_slept = False
    with pytest.raises(KeyboardInterrupt), RunDirectory(config) as run:
        for _ in range(poll_count):
            run.is_checkpoint_due()
        signal.raise_signal(signal.SIGTERM)
        time.sleep(30)
        has_slept = True
    assert not has_slept


def test_deferred_signal_is_raised_when_run_finishes(config):
    with pytest.raises(KeyboardInterrupt), RunDirectory(config) as run:
        run.is_checkpoint_due()
        signal.raise_signal(signal.SIGINT)
        run.finish()
    assert get_run_status(config.out) == "finished"


def test_run_directory_works_off_main_thread(config):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(run_one_step, config).result()
    assert len(read_metrics(config.out)) == 1


@pytest.mark.slow
def test_log_forwards_metrics_to_tensorboard(config):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with RunDirectory(replace(config, tracker="tensorboard")) as run:
        run.log(steps=128, reward=0.5, accuracy=None)
    events = EventAccumulator(str(config.out / "tensorboard")).Reload().Scalars("reward")
    assert [(event.step, event.value) for event in events] == [(128, 0.5)]
