import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlhf.rl.advantages import (
    compute_gae,
    compute_grpo_advantages,
    compute_rloo_advantages,
    normalize_advantages,
)


@given(st.integers(0, 1000), st.integers(1, 7), st.floats(0, 1), st.floats(0, 1))
def test_compute_gae_equals_its_definition(seed, step_count, gamma, gae_lambda):
    torch.manual_seed(seed)
    rewards, values, next_values = torch.randn(3, step_count, 2, dtype=torch.float64)
    continues = torch.rand(step_count, 2) < 0.7
    deltas, expected = rewards + gamma * next_values - values, torch.zeros_like(rewards)
    for start in range(step_count):
        for env in range(2):
            for step in range(start, step_count):
                expected[start, env] += (gamma * gae_lambda) ** (step - start) * deltas[step, env]
                if not continues[step, env]:
                    break
    advantages = compute_gae(rewards, values, next_values, continues, gamma, gae_lambda)
    torch.testing.assert_close(advantages, expected)


def test_compute_gae_with_lambda_1_is_the_discounted_return_less_the_value():
    values, next_values = torch.tensor([5.0, -1, 2]), torch.tensor([-1.0, 2, 0])
    continues = torch.ones(3, dtype=torch.bool)
    advantages = compute_gae(torch.ones(3), values, next_values, continues, 0.5, 1)
    assert (advantages + values).tolist() == [1.75, 1.5, 1]


@pytest.mark.parametrize(("values", "expected"), [([7.0], [0]), ([1.0, 5.0], [-1, 1])])
def test_normalize_advantages_has_known_values(values, expected):
    assert normalize_advantages(torch.tensor(values)).tolist() == pytest.approx(expected)


def test_group_advantages_have_known_values():
    rewards = torch.tensor([[1.0, 3.0, 5.0]])
    assert compute_grpo_advantages(rewards)[0].tolist() == pytest.approx([-1, 0, 1], abs=1e-4)
    assert compute_rloo_advantages(rewards)[0].tolist() == [1 - 4, 3 - 3, 5 - 2]


@given(st.floats(-1e3, 1e3), st.integers(2, 9))
def test_group_advantages_are_exactly_zero_for_equal_rewards(reward, group_size):
    rewards = torch.full([1, group_size], reward)
    assert not compute_grpo_advantages(rewards).any() and not compute_rloo_advantages(rewards).any()
