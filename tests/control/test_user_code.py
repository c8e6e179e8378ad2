"""The user's own environment, labeller, reward network and query selector as Python objects."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import toys
from torch import nn

from rlhf.runs.saved_config import read_config
from rlhf.runtime.importing import create_reference, import_object
from rlhf_control import CustomConfig, LearnedRewardWrapper, results, train
from rlhf_control.config import load_control_config
from rlhf_control.envs.base import EnvSpec
from rlhf_control.queries.user_selector import UserQuerySelector
from rlhf_control.reward.user_network import check_user_network
from rlhf_control.user_code import hash_source_file
from rlhf_control.weights import load_actor_critic, load_reward
from rlhf_data import InputError, Store

pytestmark = pytest.mark.usefixtures("skip_plots")

FEW_UPDATES = ("reward.first_epochs=15", "reward.pairs_per_label=5", "policy.minibatches=1")
SPEC = EnvSpec(action_size=1, is_discrete=False, vector_size=1)


class Network(nn.Module):
    """`dense` is also the stored name of a built-in attribute."""

    def __init__(self, spec, width=64):
        super().__init__()
        layers = nn.LazyLinear(width), nn.ReLU(), nn.Dropout(0.05), nn.Linear(width, 1)
        self.dense = nn.Sequential(*layers)

    def forward(self, observations, actions):
        return self.dense(torch.cat([observations.vector, actions], dim=1))[:, 0]


def select_extremes(clips, count):
    """Pair the leftmost clips with the rightmost ones."""
    order = clips.observations.mean((1, 2)).argsort()
    return np.stack([order[:count], order[::-1][:count]], axis=1)


def select_randomly(clips, count):
    return clips.rng.permutation(len(clips))[: 2 * count].reshape(count, 2)


@pytest.mark.slow
def test_train_learns_with_python_objects_and_no_true_reward(create_toy_config):
    """Two environments differ only in their true reward, so they must give the same weights."""

    class NoiseTarget(toys.Target):
        def compute_reward(self):
            return np.random.default_rng().normal()

    seen = []

    def select_queries(clips, count):
        seen.append(clips.predicted_returns is None)
        assert all(
            isinstance(value, np.ndarray | np.random.Generator | int | None)
            for value in vars(clips).values()
        )
        inputs.append((clips.observations, clips.actions, clips.mask, clips.predicted_returns))
        assert len(vars(clips)) == 6
        return select_randomly(clips, count)

    network, runs = partial(Network, width=32), []
    flags = {
        "labeller": lambda clips: [clip.observations.sum() for clip in clips],
        "query_selector": select_queries,
    }
    for env in toys.Target, NoiseTarget:
        inputs = []
        config = create_toy_config(
            "Target", FEW_UPDATES, steps=1024, labels=60, reward_network=network, **flags
        )
        config = replace(config, env=env)
        train(config)
        modules = load_actor_critic(config.out), load_reward(config.out, None, network).ensemble
        runs.append((inputs, [module.state_dict() for module in modules]))
    expected, actual = runs
    np.testing.assert_equal(actual[0], expected[0])
    torch.testing.assert_close(actual[1], expected[1], atol=0, rtol=0)
    assert seen[0] and not seen[-1]
    positions = torch.linspace(-1, 1, 5)[:, None]
    rewards = modules[1](positions, 0 * positions).mean(-1)
    assert np.corrcoef(positions[:, 0], rewards)[0, 1] > 0.9
    assert read_config(config.out)["env"] == "<python>:NoiseTarget"
    with pytest.raises(InputError, match="needs its reward_network, <python>:partial"):
        load_reward(config.out)
    with pytest.raises(InputError, match="does not match the reward network"):
        load_reward(config.out, None, Network)
    with pytest.raises(InputError, match="NoiseTarget was given as a Python object"):
        load_control_config(config.out).create_task()


@pytest.mark.slow
def test_user_network_resumes_and_wrapper_equals_training_reward(create_toy_config, monkeypatch):
    flags = {"reward_network": Network, "query_selector": select_extremes}
    config = create_toy_config("Target", FEW_UPDATES, steps=1024, labels=10, **flags)
    trainers = []

    def interrupt_after_checkpoint(trainer):
        trainers.append(trainer)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(results, "_select_policy", interrupt_after_checkpoint)
        train(config)
    with pytest.raises(InputError, match="cannot resume with"):
        train(replace(config, resume=True, query_selector=select_randomly))
    train(replace(config, resume=True))

    store = Store(config.out / "store")
    for answer in store.answers():
        left, right = (
            store.load_clip(id_)["frames"].mean() for id_ in answer.preference.query.items
        )
        assert left < right
    env, reward = (
        LearnedRewardWrapper(toys.Target(), config.out, reward_network=Network),
        trainers[0].reward,
    )
    env.reset(seed=0)
    for action in np.float32([[-2], [1], [2]]):
        observation, actual, *_ = env.step(action)
        raw_rewards = reward.ensemble(
            torch.tensor(observation)[None], torch.tensor(action / 2)[None]
        )
        expected = reward.compute_training_rewards(raw_rewards, torch.tensor([False]), 0.99)
        assert actual == pytest.approx(expected.item(), abs=1e-5)


class UnsavedNoise(Network):
    def __init__(self, spec):
        super().__init__(spec)
        self.offset = torch.randn(())

    def forward(self, observations, actions):
        return super().forward(observations, actions) + self.offset


class WrongShape(Network):
    def forward(self, observations, actions):
        return super().forward(observations, actions).sum()


SHARED_NETWORK = Network(SPEC)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (SHARED_NETWORK, "must be a class or function"),
        (lambda spec: None, "must be a class or function"),
        (lambda spec: SHARED_NETWORK, "new trainable parameters"),
        (WrongShape, r"for B = 3 it returned \(\)"),
        (UnsavedNoise, "register_buffer"),
    ],
)
def test_check_user_network_refuses_unusable_module(network, message):
    with pytest.raises(InputError, match=message):
        check_user_network(SPEC, create_reference(network))


@pytest.mark.parametrize(
    "result",
    [
        None,
        [[0, 1]],
        [[0, 1], [2]],
        [[0, 1], [2, 2]],
        [[0, 1], [-1, 2]],
        [[0, 1], [2, 40]],
        np.eye(2),
    ],
)
def test_user_selector_refuses_invalid_indices(
    create_toy_env, collect_buffer, create_hyperparameters, result
):
    env = create_toy_env("RenderedTarget", num_envs=2, num_rendered_envs=2)
    queries = create_hyperparameters("mujoco", "trpo", "queries.clip_steps=2").queries
    reference = create_reference(lambda clips, count: result)
    selector = UserQuerySelector(queries, env.spec, np.random.default_rng(0), reference)
    _, buffer = collect_buffer(env, 4)
    with pytest.raises(InputError, match="2 rows of 2 distinct indices from 0 to 39"):
        selector.select_queries(buffer, selector.find_clip_starts(buffer), 2, True)


def test_create_reference_names_importable_objects_by_module():
    assert create_reference(toys.Target) == "toys:Target"
    first, second = create_reference(lambda: 1), create_reference(lambda: 2)
    assert first == second == "<python>:lambda"
    assert (import_object(first)(), import_object(second)()) == (1, 2)


def test_hash_source_file_hashes_only_source_of_local_object():
    def first():
        return 1

    def second():
        return 2

    hashes = [hash_source_file(create_reference(f)) for f in (first, partial(first), second)]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"env": toys.Target()}, "env must be a name, a function or a class, not Target"),
        ({"reward_network": "mlp"}, "--reward-network is 'mlp'"),
        ({"reward": "true", "query_selector": select_randomly}, "train no reward model"),
    ],
)
def test_config_refuses_invalid_object(flags, message):
    with pytest.raises(InputError, match=message):
        CustomConfig(**{"env": "CartPole-v1", "out": "unused"} | flags)
