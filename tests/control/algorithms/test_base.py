from copy import deepcopy

import pytest
import torch


def test_train_on_rollout_applies_warmup_and_schedules(create_toy_env, create_learner, monkeypatch):
    tune = "warm_up=3", "final_rate=0.2", "entropy=0.03", "final_entropy=0.01"
    algorithm, collector = create_learner(
        create_toy_env("Target"), *(f"policy.{override}" for override in tune), algorithm="a2c"
    )
    monkeypatch.setattr(algorithm, "train_on_batch", lambda batch, **schedules: schedules)
    rollout = collector.collect_rollout(2).rollout
    schedules = [
        algorithm.train_on_rollout(rollout, torch.zeros(2, 8), progress)
        for progress in (0, 0, 0.5, 0.5, 1)
    ]
    step_scales = [values["step_scale"] for values in schedules]
    assert step_scales == pytest.approx([0.25, 0.5, 0.45, 0.6, 0.2])
    coefficients = [values["entropy_coefficient"] for values in schedules]
    assert coefficients == pytest.approx([0.03, 0.03, 0.02, 0.02, 0.01])


@pytest.mark.parametrize("name", ["a2c", "ppo", "trpo"])
def test_restored_algorithm_takes_identical_update(create_toy_env, create_learner, name):
    env = create_toy_env("StepCounter")
    original, collector = create_learner(env, algorithm=name)
    rollout, rewards = collector.collect_rollout(4).rollout, torch.randn(4, 8)
    original.train_on_rollout(rollout, rewards, progress=0)
    restored, _ = create_learner(env, algorithm=name)
    restored.load_state_dict(deepcopy(original.state_dict()))
    for algorithm in original, restored:
        torch.manual_seed(1)
        algorithm.train_on_rollout(rollout, rewards, progress=0.5)
    torch.testing.assert_close(restored.policy.state_dict(), original.policy.state_dict())
