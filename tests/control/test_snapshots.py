from contextlib import closing

import numpy as np
import pytest
import torch
import toys

from rlhf_control import load_policy, tasks, train
from rlhf_control.envs.base import VectorEnvOptions
from rlhf_control.envs.factory import EnvDefinition
from rlhf_control.reward.source import GroundTruthReward
from rlhf_control.snapshots import EpisodeScores, score_episodes, select_candidate
from rlhf_control.workers.policy import PolicyWorker


def create_scores(rewards, length=10, padding_reward=None):
    """Return episodes of `length` steps, each with a constant one of `rewards`."""
    rewards = torch.as_tensor(rewards, dtype=torch.float32)
    padding = rewards if padding_reward is None else torch.full_like(rewards, padding_reward)
    return EpisodeScores(rewards * length, torch.full_like(rewards, length), padding)


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([[0, 5, 9], [1, 6, 10], [2, 7, 11]], 2),
        ([[0, 0, 0], [9, -1, 1], [1, 1, 1]], 2),  # The highest mean is not significant.
        ([[0, 0, 0], [0.01, 0.01, 0.01]], 0),
        ([[1, 1, 1], [0, 0, 0]], 0),
        ([[0], [9]], 0),
    ],
)
def test_select_candidate_requires_significant_paired_gain(candidates, expected):
    assert select_candidate(list(map(create_scores, candidates))) == expected


@pytest.mark.parametrize("offset", [-5, 0, 5])
@pytest.mark.parametrize(("terminal_reward", "expected"), [(1, 1), (-1, 0)])
def test_select_candidate_values_termination_at_any_offset(offset, terminal_reward, expected):
    rewards = [offset] * 4
    scores = [create_scores(rewards), create_scores(rewards, 3, offset + terminal_reward)]
    assert select_candidate(scores) == expected


@pytest.mark.parametrize(
    ("name", "max_steps"), [("StepCounter", 99), ("Target", 99), ("Target", 7)]
)
def test_score_episodes_stops_at_first_episode_end(
    create_toy_env, create_learner, create_hyperparameters, monkeypatch, name, max_steps
):
    env = create_toy_env(name, num_envs=3)
    for copy in env.envs:
        monkeypatch.setattr(copy, "compute_reward", lambda: 2.0, raising=False)
    policy = create_learner(env, algorithm="a2c")[0].policy
    if name == "StepCounter":
        policy.actor.head.bias.data[1] = 99
    reward = GroundTruthReward(create_hyperparameters("atari", "a2c").reward, 0, "cpu")
    expected = (
        (30, 30, 0) if name == "StepCounter" else (2 * min(max_steps, 20), min(max_steps, 20), 2)
    )
    actual = torch.stack(score_episodes(policy, env, reward, max_steps)).T
    assert actual.tolist() == [pytest.approx(expected, rel=1e-4)] * 3


@pytest.mark.slow
def test_train_exports_snapshot_after_collapse_without_true_reward(
    create_toy_config, monkeypatch, skip_plots
):
    """The last update inverts the actor. The environment has no reward, so none can be read."""
    step = PolicyWorker.step

    def step_then_collapse(worker):
        did_work = step(worker)
        if did_work and worker.scheduler.is_step_budget_spent():
            worker.policy.actor.head.weight.data.neg_()
        return did_work

    monkeypatch.setattr(PolicyWorker, "step", step_then_collapse)
    config = create_toy_config(
        "NoRewardTarget",
        ("snapshot_count=3", "policy.minibatches=1", "reward.pairs_per_label=10"),
        steps=4000,
        labels=30,
        labeller=f"{toys.__file__}:prefer_target",
    )
    summary = train(config)
    assert summary["steps"] / 2 <= summary["policy_step"] < summary["steps"]
    policy = load_policy(config.out, toys.Target())
    assert policy(np.array([-0.8])) > 0.3 and policy(np.array([1.0])) < -0.3


@pytest.mark.parametrize(
    "create_task",
    [
        lambda: tasks.create_mujoco_task("hopper", "fast", "trpo"),
        lambda: tasks.create_atari_task("pong", (), "fast", "a2c"),
        lambda: tasks.create_custom_task(EnvDefinition("CartPole-v1"), "fast", "trpo"),
    ],
    ids=["mujoco", "atari", "gymnasium"],
)
def test_reset_repeats_initial_states_so_that_episodes_are_paired(create_task):
    with closing(create_task().create_env(VectorEnvOptions(num_envs=2, seed=1))) as env:
        actions = [env.spec.sample_actions(2, np.random.default_rng(seed)) for seed in range(30)]
        first, second = (
            [env.reset(), *(env.step(action)[0].observations for action in actions)]
            for _ in range(2)
        )
    np.testing.assert_array_equal(first, second)
