import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlhf.rl.importance_sampling import compute_importance_weights, summarize_log_ratios

LOG_RATIOS = torch.tensor([0.25, 1.0, 2.0, 8.0, math.nan]).log()


def test_compute_importance_weights_truncates_only_from_above():
    weights = compute_importance_weights(LOG_RATIOS.clone().requires_grad_(), max_weight=3)
    assert weights.tolist() == pytest.approx([0.25, 1, 2, 3, 1]) and not weights.requires_grad


def test_compute_importance_weights_is_finite_for_extreme_ratios():
    log_ratios = torch.tensor([-math.inf, -1e4, 1e4, math.inf])
    assert compute_importance_weights(log_ratios, max_weight=3).tolist() == [0, 0, 3, 3]


@given(st.lists(st.tuples(*[st.floats(-3, 3)] * 3), min_size=2, max_size=6), st.floats(1, 5))
def test_compute_importance_weights_gives_the_policy_gradient_unless_truncated(rows, max_weight):
    logits, sampler_logits, rewards = torch.tensor(rows, dtype=torch.float64).T
    log_probs, sampler = logits.requires_grad_().log_softmax(0), sampler_logits.softmax(0)
    (expected,) = torch.autograd.grad(log_probs.exp() @ rewards, logits, retain_graph=True)
    weights = compute_importance_weights(log_probs - sampler.log(), math.inf)
    (actual,) = torch.autograd.grad(sampler @ (weights * rewards * log_probs), logits)
    torch.testing.assert_close(actual, expected)

    weights = compute_importance_weights(log_probs - sampler.log(), max_weight)
    expected_mass = torch.minimum(log_probs.detach().exp(), max_weight * sampler)
    torch.testing.assert_close(sampler * weights, expected_mass)


def test_summarize_log_ratios_matches_known_values():
    assert summarize_log_ratios(LOG_RATIOS, max_weight=3) == pytest.approx(
        {
            "log_prob_difference": math.log(4 * 1 * 2 * 8) / 4,
            "log_prob_difference_max": math.log(8),
            "importance_truncated": 1 / 5,
        }
    )
