"""Whole runs in toy environments: a planted reward is recovered, and the true one cannot leak."""

import json
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import toys
from safetensors.torch import load_file

from rlhf.labelling import scripted
from rlhf.runs.checkpoint import load_state
from rlhf.runs.files import read_json_lines, read_metrics
from rlhf_control import AtariConfig, MujocoConfig, load_policy, train
from rlhf_control.envs.atari.env import AtariEnv
from rlhf_control.weights import load_reward
from rlhf_control.workers.policy import PolicyWorker
from rlhf_data import InputError, Store

pytestmark = pytest.mark.slow

MIN_TARGET_RETURN = -4.5  # A random policy scores about -11, and an optimal one about -0.6.


def load_weights(directory):
    return {name: load_file(directory / f"{name}.safetensors") for name in ("policy", "reward")}


@pytest.mark.parametrize("algorithm", ["a2c", "trpo", "ppo"])
@pytest.mark.parametrize("name", ["Target", "make_discrete_target"])
def test_train_learns_from_preferences(create_toy_config, name, algorithm):
    flags = {"steps": 16_000, "tune": ("policy.rollout_steps=8",)} if algorithm == "a2c" else {}
    config = create_toy_config(name, algorithm=algorithm, **flags)
    summary = train(config)
    assert summary["labels"] == 100 and summary["true_return"] > MIN_TARGET_RETURN
    returns = [line["true_return"] for line in read_json_lines(config.out / "evaluation.jsonl")]
    assert len(returns) == 16 and np.mean(returns) == pytest.approx(summary["true_return"])


@pytest.mark.parametrize("algorithm", ["ppo", "trpo"])
def test_train_learns_from_constant_true_reward(create_toy_config, algorithm):
    config = create_toy_config("SurvivalBonus", reward="true", algorithm=algorithm)
    assert train(config)["true_return"] > 16


@pytest.mark.parametrize(("name", "optimum"), [("SurvivalBonus", 20), ("SurvivalPenalty", -1)])
def test_train_learns_value_of_termination(create_toy_config, name, optimum):
    assert train(create_toy_config(name))["true_return"] == pytest.approx(optimum, rel=0.2)


@pytest.fixture(scope="module")
def unablated_weights(create_toy_config):
    config = create_toy_config("Target", steps=5000)
    train(config)
    return load_weights(config.out)["reward"]


@pytest.mark.parametrize(
    "flag",
    ["random_queries", "no_ensemble", "no_online_labels", "no_l2", "one_step_clips", "regression"],
)
def test_ablation_changes_training_and_still_learns(create_toy_config, unablated_weights, flag):
    config = create_toy_config("Target", steps=5000, **{flag: True})
    assert train(config)["true_return"] > 1.5 * MIN_TARGET_RETURN
    weights, key = load_weights(config.out)["reward"], "weights/members.0.head.weight"
    assert not torch.equal(weights[key], unablated_weights[key])

    store = Store(config.out / "store")
    preferences = [answer.preference for answer in store.answers()]
    query_steps = {preference.audit["step"] for preference in preferences}
    clip_steps = len(store.load_clip(preferences[0].query.items[0])["live"])
    assert (len(query_steps) == 1) == (flag == "no_online_labels")
    assert (clip_steps == 1) == (flag == "one_step_clips")
    assert (len(weights["weights/after_end"]) == 1) == (flag == "no_ensemble")
    assert (read_metrics(config.out)[-1]["l2"] == 0) == (flag == "no_l2")


def test_paper_preset_learns_from_images(create_toy_config):
    """Action 1 is rewarded, so a random policy scores 15 and an optimal one 30."""
    tune = (
        "policy.rollout_steps=5",
        "policy.learning_rate=0.01",
        "queries.clip_steps=2",
        "reward.reads_actions=true",
        "reward.learning_rate=0.003",
        "reward.first_epochs=40",
        "reward.pairs_per_step=0",
    )
    flags = {"preset": "paper", "algorithm": "a2c", "steps": 2000, "no_online_labels": True}
    config = create_toy_config("StepCounter", tune, **flags)
    assert train(config)["true_return"] > 25
    assert (config.out / "video.mp4").stat().st_size


def test_true_reward_cannot_leak(tmp_path, monkeypatch):
    """With the labels fixed, randomizing every true reward and episode end changes no weight."""
    tune = (
        "policy.environments=4",
        "evaluation_episodes=1",
        "reward.first_epochs=2",
        "reward.pairs_per_label=2",
    )
    monkeypatch.setattr(AtariEnv, "max_episode_frames", 800)
    config = AtariConfig(out=tmp_path / "plain", steps=1200, labels=24, lockstep=True, tune=tune)
    label_pair, step, rng, labels = scripted.label_pair, AtariEnv.step, np.random.default_rng(0), []

    def record_label(*arguments):
        labels.append(label_pair(*arguments))
        return labels[-1]

    def step_with_random_truth(env, actions):
        result, ground_truth = step(env, actions)
        noise = rng.normal(size=len(actions))
        changes = {"episode_metrics": {"true_return": noise}, "episode_ended": noise > 2}
        return result, replace(ground_truth, rewards=noise, **changes)

    monkeypatch.setattr(scripted, "label_pair", record_label)
    train(config)
    assert len(set(labels)) > 1
    monkeypatch.setattr(AtariEnv, "step", step_with_random_truth)
    monkeypatch.setattr(scripted, "label_pair", lambda *_: labels.pop(0))
    train(replace(config, out=tmp_path / "randomized"))
    assert not labels
    actual, expected = load_weights(tmp_path / "randomized"), load_weights(config.out)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_checkpoint_that_resumes(create_toy_config, monkeypatch, signal_number):
    config, step = create_toy_config("Target", lockstep=False), PolicyWorker.step
    signal_steps = []

    def step_then_signal(worker):
        if signal_steps:
            return False
        did_work = step(worker)
        if worker.state.steps >= 3000:
            signal_steps.append(worker.state.steps)
            signal.raise_signal(signal_number)
        return did_work

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PolicyWorker, "step", step_then_signal)
        train(config)
    checkpoint = load_state(config.out / "checkpoint.safetensors")
    assert [checkpoint["state"]["policy"]["steps"]] == signal_steps
    summary = train(replace(config, resume=True))
    assert summary["labels"] == 100 and summary["true_return"] > MIN_TARGET_RETURN


def test_nan_observation_stops_run_and_keeps_labels(create_toy_config):
    config = create_toy_config("NaNTarget")
    with pytest.raises(InputError, match="NaN"):
        train(config)
    assert Store(config.out / "store").get_counts()["labels"] > 50


def test_scripted_run_finishes_without_opengl(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setitem(sys.modules, "mujoco.egl", None)
    monkeypatch.setattr(sys, "platform", "linux")
    summary = train(MujocoConfig(task="double-pendulum", steps=1, labels=10, out=tmp_path))
    assert summary["labels"] == 10 and not (tmp_path / "video.mp4").exists()
    assert "libegl1" in capsys.readouterr().out
    assert json.loads((tmp_path / "settings.json").read_text())["train_time_limit_range"] == [4, 24]


def test_function_labeller_teaches_goal_by_rankings(create_toy_config, tmp_path):
    """The environment has no reward, and the function prefers the position -0.5."""
    path = tmp_path / "labels.py"
    path.write_text("def score(clips): return [-abs(c.observations + 0.5).sum() for c in clips]")
    flags = {"labeller": f"{path}:score", "query_size": 3, "steps": 5000, "labels": 40}
    config = create_toy_config("NoRewardTarget", **flags)
    summary = train(config)
    assert (summary["labels"], summary["true_return"]) == (40, None) and summary["tie_rate"] < 0.1
    answers = list(Store(config.out / "store").answers())
    assert {len(answer.preference.comparisons) for answer in answers} == {3}
    positions = torch.linspace(-1, 1, 21)[:, None]
    rewards = load_reward(config.out).ensemble(positions, 0 * positions).mean(-1)
    assert positions[rewards.argmax()].item() == pytest.approx(-0.5, abs=0.21)
    assert load_policy(config.out, toys.Target())(np.array([0.0])) < -0.3


def test_train_explores_until_sparse_reward_is_found(create_toy_config):
    """The optimal return is 10. Without exploration, every label is a tie."""
    config = create_toy_config("SparseCorridor", steps=12_000, labels=60)
    summary = train(config)
    assert summary["true_return"] > 8 and summary["labels"] == 60
    first_answers = list(Store(config.out / "store").answers())[:12]
    assert {answer.preference.comparisons[0].p for answer in first_answers} == {0.5}


def test_train_reports_no_signal_then_refuses_edited_environment(create_toy_config, tmp_path):
    path, source = tmp_path / "envs.py", Path(toys.__file__).read_text()
    path.write_text(source.replace("-abs(self.position[0] - 0.2)", "0"))
    config = create_toy_config(f"{path}:Target", steps=3000, labels=40)
    summary = train(config)
    assert summary["no_signal"] and summary["tie_rate"] == 1
    assert read_metrics(config.out)[-1]["tie_rate"] == 1 and summary["labels"] == 20
    (config.out / "summary.json").unlink()
    path.write_text(source)
    with pytest.raises(InputError, match="the environment changed"):
        train(replace(config, resume=True))
