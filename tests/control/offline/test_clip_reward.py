from dataclasses import replace

import numpy as np
import pytest
import torch
import toys
from safetensors.torch import load_file

from rlhf.reward.metrics import compute_wilson_interval
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_metrics
from rlhf_control import ClipRewardConfig, LearnedRewardWrapper, train_clip_reward
from rlhf_control.offline.accuracy import compute_two_way_interval
from rlhf_control.preflight import create_run_plan
from rlhf_data import InputError, Preference, Query, Store


@pytest.fixture
def create_config(import_store, tmp_path):
    """Label disjoint clips of two steps by `toys.Target`'s reward, and import them."""
    positions = np.random.default_rng(0).uniform(-1, 1, (600, 1))
    arrays = {"observations": positions, "actions": np.zeros((600, 1))}
    returns = -np.abs(positions - 0.2).reshape(-1, 2, 2).sum(-1)
    rows = [f"{4 * i},{4 * i + 2},2,{int(a > b)}\n" for i, (a, b) in enumerate(returns)]

    def import_rows(training, evaluation=None, **flags):
        flags["data"] = import_store("".join(rows[training]), arrays, "training").directory
        if evaluation:
            flags["eval_data"] = import_store("".join(rows[evaluation]), arrays, "test").directory
        return ClipRewardConfig(out=tmp_path / "run", **flags)

    return import_rows


@pytest.mark.slow
def test_train_clip_reward_recovers_planted_reward(create_config, create_toy_config):
    config = create_config(slice(150), held_out=0.3, epochs=20)
    summary = train_clip_reward(config)
    assert (summary["labels"], summary["held_out_labels"]) == (105, 45)
    low, high = summary["accuracy_interval"]
    assert 0.7 < low < summary["accuracy"] <= high
    env, rewards = LearnedRewardWrapper(toys.Target(), config.out), []
    for seed in range(60):
        env.reset(seed=seed)
        _, learned_reward, _, _, info = env.step(np.zeros(1, np.float32))
        rewards.append((learned_reward, info["true_reward"]))
    assert np.corrcoef(np.transpose(rewards))[0, 1] > 0.9
    assert np.std(rewards, axis=0)[0] == pytest.approx(1, abs=0.25)
    source = env.reward_source
    assert source.postprocessor.normalizer(source.raw_terminal_reward) == 0
    create_run_plan(create_toy_config("Target", reward_model=config.out))
    with pytest.raises(InputError, match="trained on"):
        create_run_plan(create_toy_config("make_discrete_target", reward_model=config.out))


def test_train_clip_reward_trains_the_users_network(create_config):
    class DistanceReward(torch.nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(spec.vector_size))

        def forward(self, observations, actions):
            return (observations.vector - 0.3).abs() @ self.weight

    config = create_config(slice(40), slice(40, 60), epochs=3, reward_network=DistanceReward)
    assert train_clip_reward(config)["accuracy"] > 0.8
    env = LearnedRewardWrapper(toys.Target(), config.out, reward_network=DistanceReward)
    assert all(member.user_module.weight < 0 for member in env.reward_source.ensemble.members)
    with pytest.raises(InputError, match="needs its reward_network"):
        LearnedRewardWrapper(toys.Target(), config.out)


def test_compute_two_way_interval_covers_accuracy_of_correlated_pairs():
    """Each of 30 clusters has its own error, as a winner and as a loser. The true mean is 0.5."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        errors, pairs = rng.normal(size=(2, 30)), rng.integers(30, size=(400, 2))
        outcomes = (errors[0, pairs[:, 0]] > errors[1, pairs[:, 1]]).astype(float).tolist()
        low, high = compute_two_way_interval(outcomes, list(map(tuple, pairs.tolist())))
        covered.append(low < 0.5 < high)
    assert np.mean(covered) >= 0.9
    independent = compute_two_way_interval([1, 1, 1, 0], [(index, index) for index in range(4)])
    assert independent == compute_wilson_interval(0.75, 4)


def test_train_clip_reward_resumes_exactly(create_config, tmp_path, monkeypatch):
    config = create_config(slice(16), slice(12, 20), epochs=6, tune=("reward.focus=10",))
    expected = train_clip_reward(replace(config, out=tmp_path / "uninterrupted"))
    counts = expected["labels"], expected["held_out_labels"], expected["overlapping_labels"]
    assert counts == (16, 4, 4)
    save_checkpoint = RunDirectory.save_checkpoint

    def save_and_interrupt(run, state):
        save_checkpoint(run, state)
        if state["step"] == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunDirectory, "is_checkpoint_due", lambda run: True)
        patch.setattr(RunDirectory, "save_checkpoint", save_and_interrupt)
        train_clip_reward(config)
    train_clip_reward(replace(config, resume=True))
    assert [line["step"] for line in read_metrics(config.out)] == [1, 2, 3, 4, 5, 6]
    paths = [path / "reward.safetensors" for path in (config.out, tmp_path / "uninterrupted")]
    torch.testing.assert_close(*(load_file(path) for path in paths), rtol=0, atol=0)


def test_train_clip_reward_refuses_invalid_input(create_config, import_store, arrays, tmp_path):
    config = create_config(slice(4))
    Store.create(tmp_path / "text", {"kind": "text"}).add([Preference.pair(Query(("a", "b")), 1)])
    ties = import_store("0,20,5,0.5", arrays, "ties").directory
    for flags, message in [
        ({"data": None}, "--data is required"),
        ({"data": tmp_path / "text"}, "holds text"),
        ({"data": ties, "held_out": 0}, "are ties"),
        ({"eval_data": ties}, "but --eval-data has"),
        ({"eval_data": config.data}, "all 4 labels of --eval-data share a step"),
        ({"without_rater": ("imported",)}, "no labels to use"),
        ({"tune": ("policy.gamma=0.9",)}, "does not apply"),
        ({"reward_network": "network"}, "give FILE.py:NAME"),
    ]:
        with pytest.raises(InputError, match=message):
            train_clip_reward(replace(config, **flags))
    assert not config.out.exists()
