"""Using the policy, the reward and the store of a finished run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import toys
from stable_baselines3 import PPO

from rlhf_control import LearnedRewardWrapper, load_policy, train
from rlhf_control.comparison import ClipComparison
from rlhf_control.preflight import create_run_plan
from rlhf_control.reward.source import RewardSource
from rlhf_control.trainer import ControlTrainer
from rlhf_control.weights import load_actor_critic
from rlhf_control.workers.policy import PolicyWorker
from rlhf_data import InputError, Preference, Store

pytestmark = pytest.mark.slow

MIN_TARGET_RETURN = -4.5


@pytest.fixture(scope="module")
def run_directory(create_toy_config):
    config = create_toy_config("Target")
    train(config)
    return config.out


@pytest.fixture
def store(run_directory, tmp_path):
    return Store(shutil.copytree(run_directory / "store", tmp_path / "store"))


def test_load_policy_moves_toward_target(run_directory):
    policy = load_policy(run_directory, toys.Target())
    assert policy(np.array([-0.5])) > 0.5 and policy(np.array([1.0])) < -0.5


def test_reward_wrapper_correlates_with_true_reward(run_directory):
    env, rewards = LearnedRewardWrapper(toys.Target(), run_directory), []
    for seed in range(60):
        env.reset(seed=seed)
        _, learned_reward, _, _, info = env.step(np.zeros(1, np.float32))
        rewards.append((learned_reward, info["true_reward"]))
    assert np.corrcoef(np.transpose(rewards))[0, 1] > 0.9
    assert PPO("MlpPolicy", env, n_steps=64, n_epochs=1).learn(64).num_timesteps == 64


@pytest.mark.parametrize("dead_zone", [0, 0.5])
def test_reward_wrapper_equals_training_reward(create_toy_config, monkeypatch, dead_zone):
    """The second run has a frozen ensemble, so its last update uses the weights that it saves."""
    first = create_toy_config("SurvivalBonus", steps=2000, labels=40)
    train(first)
    calls, train_policy = [], PolicyWorker._train_on_reward
    compute_rewards = RewardSource.compute_training_rewards

    def record_rollout(worker, rollout, *arguments):
        calls[:] = [rollout]
        return train_policy(worker, rollout, *arguments)

    def record_rewards(*arguments):
        calls.append(compute_rewards(*arguments))
        return calls[-1]

    tune = (f"policy.dead_zone={dead_zone}",)
    second = create_toy_config("SurvivalBonus", tune, steps=1000, reward_model=first.out)
    with monkeypatch.context() as patch:
        patch.setattr(PolicyWorker, "_train_on_reward", record_rollout)
        patch.setattr(RewardSource, "compute_training_rewards", record_rewards)
        train(second)
    rollout, training_rewards = calls
    assert rollout.terminated.any() and not rollout.terminated.all()
    env = LearnedRewardWrapper(toys.SurvivalBonus(), second.out, gamma=0.99)
    env.reset()
    actual = [env.step(action)[1] for action in rollout.actions.flatten().tolist()]
    assert actual == pytest.approx(training_rewards.flatten().tolist(), rel=1e-4, abs=1e-4)


def test_reward_model_flag_trains_without_labels(create_toy_config, run_directory):
    config = create_toy_config("NoRewardTarget", reward_model=run_directory)
    summary = train(config)
    assert summary["labels"] == 0 and summary["true_return"] is None
    policy = load_policy(config.out, toys.Target())
    assert policy(np.array([-0.5])) > 0.5 and policy(np.array([1.0])) < -0.5


def test_store_flag_reuses_labels_without_excluded_rater(create_toy_config, store):
    preferences = [answer.preference for answer in store.answers()]
    inverted = [
        Preference.pair(preference.query, 1 - preference.comparisons[0].p, "contrary")
        for preference in preferences
    ]
    store.add(inverted * 3)
    flags = {"store": store.directory, "labels": 0, "without_rater": ("contrary",)}
    summary = train(create_toy_config("Target", **flags))
    assert summary["true_return"] > MIN_TARGET_RETURN and summary["labels"] == 100
    assert store.get_counts()["queries"] == 400
    with pytest.raises(InputError, match="labels by contrary"):
        train(create_toy_config("Target", store=store.directory, labels=900))


def test_store_flag_refuses_other_environment(create_toy_config, store):
    with pytest.raises(InputError, match="has environment"):
        train(create_toy_config("make_discrete_target", store=store.directory))


def test_store_flag_refuses_to_mix_scripted_teachers(create_toy_config, store, capsys):
    flags = {"store": store.directory, "labeller": "mistake"}
    with pytest.raises(InputError, match="scripted-oracle, and scripted-mistake would add"):
        create_run_plan(create_toy_config("Target", labels=200, **flags))
    create_run_plan(create_toy_config("Target", labels=100, **flags))
    assert "100 by scripted-oracle" in capsys.readouterr().out
    create_run_plan(create_toy_config("Target", without_rater=("scripted-oracle",), **flags))


def test_store_flag_identifies_environment_by_file_content(
    create_toy_config, store, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    source = Path(toys.__file__).read_text()
    Path("toys.py").write_text(source)
    for reference in "toys.py:Target", "./toys.py:Target":
        create_run_plan(create_toy_config(reference, store=store.directory, labels=200))
        assert "Using 100 labels" in capsys.readouterr().out
    Path("toys.py").write_text(source.replace("- 0.2)", "+ 0.2)"))
    with pytest.raises(InputError, match="different version"):
        create_run_plan(create_toy_config("toys.py:Target", store=store.directory, labels=200))


def test_init_policy_flag_loads_weights_of_same_architecture(create_toy_config, run_directory):
    plan = create_run_plan(create_toy_config("Target", algorithm="ppo", init_policy=run_directory))
    actual = ControlTrainer(plan, store=None, checkpoint=None).algorithm.policy.state_dict()
    torch.testing.assert_close(actual, load_actor_critic(run_directory).state_dict())
    tune = ("policy.network.activation=relu",)
    with pytest.raises(InputError, match=r"different policy\.network"):
        create_run_plan(create_toy_config("Target", tune, init_policy=run_directory))


def test_comparison_uses_evaluation_actions(run_directory, tmp_path):
    comparison = ClipComparison(*[str(run_directory)] * 3)
    store = Store.create(tmp_path, comparison.subject)
    queries = comparison.create_queries(store, count=10, seed=0)
    policy = load_actor_critic(run_directory)
    for query in queries:
        clip = store.load_clip(query.items[0])
        expected = policy.predict_actions(torch.from_numpy(clip["frames"][:-1]))
        np.testing.assert_allclose(clip["actions"][1:], expected, atol=1e-5)
    comparison.create_reward_labeller(store).submit_queries(store, queries)
    assert [answer.preference.comparisons[0].p for answer in store.answers()] == [0.5] * 10
