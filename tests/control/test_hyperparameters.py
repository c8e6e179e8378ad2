import json
import runpy
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from rlhf.runtime.flags import flatten_config
from rlhf_control import AtariConfig, MujocoConfig
from rlhf_control.algorithms.ppo import PPOConfig
from rlhf_control.algorithms.registry import ALGORITHMS
from rlhf_control.hyperparameters import (
    load_hyperparameters,
    parse_hyperparameters,
    serialize_hyperparameters,
)
from rlhf_data import InputError

ROOT = Path(__file__).parents[2]


def resolve_config(config_class, **flags):
    config = config_class(out=Path(), **flags)
    return config.resolve_hyperparameters(config.create_task())


def resolve_keys(config_class, **flags):
    return dict(flatten_config(serialize_hyperparameters(resolve_config(config_class, **flags))))


@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_resolves_and_round_trips(preset, algorithm):
    tasks = [
        (MujocoConfig, {"task": task}) for task in get_args(get_type_hints(MujocoConfig)["task"])
    ]
    tasks += [(AtariConfig, {"game": game}) for game in ("pong", "enduro", "enduro-keep-pace")]
    for config_class, flags in tasks:
        resolved = resolve_config(config_class, preset=preset, algorithm=algorithm, **flags)
        assert type(resolved.policy) is ALGORITHMS[algorithm][1]
        assert parse_hyperparameters(serialize_hyperparameters(resolved)) == resolved


def test_paper_preset_has_papers_atari_values():
    expected = {
        "steps": 50_000_000,
        "labels": 5500,
        "policy.algorithm": "a2c",
        "policy.environments": 16,
        "policy.rollout_steps": 5,
        "policy.gamma": 0.99,
        "policy.entropy": 0.01,
        "policy.optimiser": "rmsprop",
        "policy.learning_rate": 0.0007,
        "policy.final_rate": 1 - 50 / 80,
        "policy.dead_zone": 0,
        "queries.clip_steps": 25,
        "queries.first_share": 500 / 5500,
        "queries.candidates": 10,
        "queries.rare_share": 0,
        "reward.network.convolutions": [[16, 7, 3], [16, 5, 2], [16, 3, 1], [16, 3, 1]],
        "reward.network.dropout": 0.5,
        "reward.members": 3,
        "reward.noise": 0.1,
        "reward.std": 0.05,
        "reward.window": 3000,
        "reward.first_epochs": 200,
    }
    assert resolve_keys(AtariConfig, preset="paper").items() >= expected.items()


@pytest.mark.parametrize(("task", "entropy"), [("hopper", 0.01), ("swimmer", 0.001)])
def test_paper_preset_has_papers_mujoco_values(task, entropy):
    expected = {
        "train_time_limit_range": None,
        "policy.algorithm": "trpo",
        "policy.gamma": 0.995,
        "policy.lam": 0.97,
        "policy.entropy": entropy,
        "policy.final_entropy": entropy,
        "queries.first_share": 0.25,
        "reward.network.hidden": [64, 64],
        "reward.network.activation": "leaky_relu",
        "reward.std": 1,
    }
    assert resolve_keys(MujocoConfig, task=task, preset="paper").items() >= expected.items()


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [("trpo", (16, 1, 4e-3)), ("ppo", (64, 5, 1e-3)), ("a2c", (8, 1, 2e-3))],
)
def test_algorithm_subtable_affects_only_its_algorithm(algorithm, expected):
    policy = resolve_config(MujocoConfig, task="cheetah", algorithm=algorithm).policy
    assert (policy.rollout_steps, policy.epochs, policy.learning_rate) == expected
    assert policy.gamma == 0.98


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("random_queries", {"queries.candidates": 1, "queries.rare_share": 0}),
        ("no_ensemble", {"reward.members": 1, "queries.rare_share": 0}),
        ("no_online_labels", {"queries.first_share": 1}),
        ("no_l2", {"reward.l2": 0}),
        ("one_step_clips", {"queries.clip_steps": 1}),
        ("regression", {"reward.regression": True}),
    ],
)
def test_ablation_flag_changes_exactly_its_keys(flag, expected):
    baseline, ablated = resolve_keys(AtariConfig), resolve_keys(AtariConfig, **{flag: True})
    assert {key: value for key, value in ablated.items() if value != baseline[key]} == expected


def test_tune_overrides_flags_and_nested_keys():
    tune = "steps=7", "policy.algorithm=ppo", "policy.clip=0.1", "policy.network.hidden=[8]"
    resolved = resolve_config(MujocoConfig, steps=5, tune=tune)
    assert isinstance(resolved.policy, PPOConfig)
    assert (resolved.steps, resolved.policy.clip_range) == (7, 0.1)
    assert resolved.policy.network.hidden_sizes == (8,)


def test_tune_reports_key_of_other_algorithm(capsys):
    assert resolve_config(MujocoConfig, tune=("policy.clip=0.1",)) == resolve_config(MujocoConfig)
    assert "policy.clip has no effect with the algorithm trpo" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("policy.entropi=1", "unknown key policy.entropi"),
        ("policy.gae_lambda=1", "unknown key policy.gae_lambda"),
        ("rewards.l2=1", "unknown key rewards"),
        ("reward.network.width=1", "unknown key reward.network.width"),
        ("policy.gamma=1", "policy.gamma is 1"),
        ("policy.max_kl=-1", "policy.max_kl is -1"),
        ("policy.algorithm=dqn", "choose from a2c"),
        ("policy=3", "policy is 3"),
        ("policy.shared_critic=true", "TRPO needs"),
        ("policy.gamma", "KEY=VALUE"),
    ],
)
def test_tune_refuses_invalid_override(override, message):
    with pytest.raises(InputError, match=message):
        resolve_config(MujocoConfig, tune=(override,))


def test_load_hyperparameters_reads_release_0_5_0_format(tmp_path):
    """That format has every algorithm's keys, and no time limits."""
    expected = resolve_config(MujocoConfig, task="cheetah")
    values = serialize_hyperparameters(expected)
    preset = {"train_time_limit_range": values.pop("train_time_limit_range")}
    values["policy"] |= {"clip": 0.2, "value_weight": 0.5, "max_grad_norm": 0.5}
    (tmp_path / "settings.json").write_text(json.dumps(values))
    assert load_hyperparameters(tmp_path, preset) == expected
    assert expected.train_time_limit_range == (40, 200)


@pytest.mark.parametrize("table", ["policy", "queries", "reward"])
def test_load_hyperparameters_refuses_unknown_key(tmp_path, table):
    values = serialize_hyperparameters(resolve_config(MujocoConfig))
    values[table]["renamed"] = 1
    (tmp_path / "settings.json").write_text(json.dumps(values))
    with pytest.raises(InputError, match=f"settings.json: unknown key {table}.renamed"):
        load_hyperparameters(tmp_path, {})


def test_hyperparameter_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "generate_hyperparameters.py"))["render_page"]()
    assert page == (ROOT / "docs" / "hyperparameters.md").read_text(encoding="utf-8")
    assert "| `policy.gamma` | The discount factor. | 0.98 |" in page and "|  |" not in page
