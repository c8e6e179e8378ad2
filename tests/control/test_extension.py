"""Extending a finished run, and starting from an earlier run's reward model."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import toys

from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_json, read_metrics
from rlhf_control import train, training
from rlhf_control.config import load_control_config
from rlhf_control.extension import get_raised_budgets
from rlhf_control.preflight import create_run_plan
from rlhf_control.run_evaluation import RunEvaluator
from rlhf_control.run_store import open_store
from rlhf_control.trainer import ControlTrainer
from rlhf_control.weights import load_actor_critic, load_reward, save_reward
from rlhf_control.workers.policy import PolicyWorker
from rlhf_data import InputError, Store

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plots")]

FEW_UPDATES = ("reward.first_epochs=15", "reward.pairs_per_label=10", "policy.minibatches=1")


@pytest.fixture(scope="module")
def finished_config(create_toy_config, skip_plots):
    config = create_toy_config("Target", FEW_UPDATES, steps=2048, labels=20)
    train(config)
    return config


@pytest.fixture
def config(finished_config, tmp_path):
    """A config that resumes a copy of the finished run."""
    directory = shutil.copytree(finished_config.out, tmp_path / "run")
    return replace(finished_config, out=directory, resume=True)


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


def test_extension_survives_interruptions_and_keeps_earlier_results(config, monkeypatch):
    directory = config.out
    summary, metrics = read_json(directory / "summary.json"), read_metrics(directory)
    answers, weights = list(Store(directory / "store").answers()), load_weights(directory)
    extended, step = replace(config, steps=4096, labels=50), PolicyWorker.step

    def step_until_interrupted(worker):
        return raise_interrupt() if worker.state.steps > 3000 else step(worker)

    def write_all_but_settings(run, name, values):
        return raise_interrupt() if name == "settings.json" else write_json(run, name, values)

    write_json = RunDirectory.write_json
    for owner, name, replacement in [
        (RunDirectory, "save_checkpoint", raise_interrupt),
        (RunDirectory, "write_json", write_all_but_settings),
        (RunDirectory, "delete_summary", raise_interrupt),
        (PolicyWorker, "step", step_until_interrupted),
    ]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, replacement)
            train(extended)
        torch.testing.assert_close(load_weights(directory), weights, atol=0, rtol=0)

    result = train(replace(load_control_config(directory), resume=True))
    assert (result["steps"], result["labels"]) == (4096, 50)
    assert result["true_return"] > summary["true_return"]
    assert train(extended) == result
    assert read_json(directory / "history/2048/summary.json") == summary
    torch.testing.assert_close(load_weights(directory / "history/2048"), weights, atol=0, rtol=0)
    assert read_metrics(directory)[: len(metrics)] == metrics
    steps = [line["steps"] for line in read_metrics(directory)]
    assert steps == sorted(steps)
    all_answers = list(Store(directory / "store").answers())
    assert all_answers[:20] == answers
    assert len({answer.preference.audit["step"] for answer in all_answers[20:]}) > 3


def load_weights(directory):
    return load_actor_critic(directory).state_dict(), load_reward(directory).ensemble.state_dict()


def test_extension_starts_from_saved_weights_with_schedule_of_added_budget(config, monkeypatch):
    def check_trainer(trainer, run):
        ensembles = trainer.reward.ensemble, trainer.reward_worker.trainer.ensemble
        for ensemble in ensembles:
            actual = trainer.algorithm.policy.state_dict(), ensemble.state_dict()
            torch.testing.assert_close(actual, load_weights(config.out), atol=0, rtol=0)
        scheduler = trainer.scheduler
        assert (scheduler.learning_starts, scheduler.total_steps) == (3072, 6144)
        assert [scheduler.count_due_labels(step) for step in (3072, 6144)] == [28, 60]
        assert len(trainer.reward_worker.dataset.records) == 20
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "_run_workers", check_trainer)
    with pytest.raises(KeyboardInterrupt):
        train(replace(config, labels=60))
    with pytest.raises(InputError, match="cannot resume with 70"):
        train(replace(config, labels=70))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, {}),
        ({"steps": None, "labels": None}, {}),
        ({"steps": 3000}, {"steps": 3000}),
        ({"labels": 30}, {"steps": 3072, "labels": 30}),
        ({"steps": 9000, "tune": ("steps=2048",)}, {}),
    ],
)
def test_get_raised_budgets(config, flags, expected):
    summary = read_json(config.out / "summary.json")
    assert get_raised_budgets(replace(config, **flags), summary) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"labels": 19}, "finished with --labels 20"), ({"steps": 9000, "seed": 1}, "--seed 0")],
)
def test_extension_refuses_other_changes(config, flags, message):
    with pytest.raises(InputError, match=message):
        train(replace(config, **flags))
    assert (config.out / "summary.json").exists() and not (config.out / "history").exists()


@pytest.mark.parametrize("source", ["true", "frozen"])
def test_extension_adds_steps_to_run_without_labels(create_toy_config, finished_config, source):
    flags = {"reward": "true"} if source == "true" else {"reward_model": finished_config.out}
    config = create_toy_config("Target", FEW_UPDATES, steps=512, **flags)
    train(config)
    assert train(replace(config, steps=1536, resume=True))["steps"] == 1536
    assert load_actor_critic(config.out).observation_normalizer.count == 1536


def test_extension_of_release_0_5_0_run(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility" / "0.5.0.zip", tmp_path)
    directory = tmp_path / "runs" / "finished-control"
    summary = train(replace(load_control_config(directory), resume=True, steps=4608, labels=10))
    assert summary["steps"] >= 4608 and summary["labels"] == 10
    assert read_json(directory / "history/3584/summary.json")["true_return"] == 89


def test_init_reward_flag_loads_weights_of_same_architecture(create_toy_config, finished_config):
    source = finished_config.out
    plan = create_run_plan(create_toy_config("Target", init_reward=source))
    trainer = ControlTrainer(plan, store=None, checkpoint=None)
    torch.testing.assert_close(trainer.reward.ensemble.state_dict(), load_weights(source)[1])
    config = create_toy_config("Target", init_reward=source, no_ensemble=True)
    with pytest.raises(InputError, match=r"different reward\.members"):
        train(config)
    assert not config.out.exists()


def test_init_reward_flag_keeps_training(create_toy_config, finished_config):
    """The new labels prefer the opposite of the earlier ones."""

    def prefer_edges(clips):
        return [abs(clip.observations - 0.2).sum() for clip in clips]

    flags = {"init_reward": finished_config.out, "labeller": prefer_edges}
    config = create_toy_config(
        "Target", ("reward.first_epochs=30",), steps=512, labels=30, no_online_labels=True, **flags
    )
    train(config)
    positions = torch.tensor([[0.2], [-0.9]])
    before, after = (
        load_reward(run).ensemble(positions, 0 * positions).mean(-1)
        for run in (finished_config.out, config.out)
    )
    assert before[0] > before[1] and after[0] < after[1]


def test_extension_refuses_to_add_scripted_labels_to_those_of_a_rater(config):
    store = Store(config.out / "store")
    store.add([replace(next(iter(store.answers())).preference, labeller="ann")])
    with pytest.raises(InputError, match="has labels by ann, and scripted-oracle would add"):
        train(replace(config, labels=30))
    assert store.get_counts()["labels"] == 21 and (config.out / "summary.json").exists()


def test_extension_refuses_scripted_labels_without_a_reward(create_toy_config, config):
    plan = create_run_plan(create_toy_config("NoRewardTarget", labeller=toys.prefer_target))
    open_store(plan).add([answer.preference for answer in Store(config.out / "store").answers()])
    scripted = replace(plan.config, labeller="oracle", labels=0, store=plan.store_directory)
    create_run_plan(scripted)
    with pytest.raises(InputError, match="has no reward"):
        create_run_plan(scripted, {"labels": 30})


def test_frozen_reward_is_restored_after_its_run_has_changed(create_toy_config, config):
    plan = create_run_plan(create_toy_config("Target", reward_model=config.out))
    original = ControlTrainer(plan, store=None, checkpoint=None)
    changed = load_reward(config.out)
    changed.ensemble.terminal_reward.add_(1)
    save_reward(config.out, changed, plan.task.name)
    resumed = ControlTrainer(plan, store=None, checkpoint=original.state_dict())
    torch.testing.assert_close(*(x.reward.ensemble.state_dict() for x in (resumed, original)))


def test_evaluate_refuses_an_unfinished_extension(config):
    (config.out / "summary.json").unlink()
    with pytest.raises(InputError, match="has not finished"):
        RunEvaluator(config.out)
