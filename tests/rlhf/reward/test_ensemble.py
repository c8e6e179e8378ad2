import math

import numpy as np
import pytest
import torch

from rlhf.reward.adaptive_l2 import AdaptiveL2
from rlhf.reward.ensemble import EnsembleRewardNormalizer, sample_bootstrap_weights
from rlhf.reward.query_selection import select_by_disagreement


def test_bootstrap_weights_hold_out_independent_fractions_of_one_over_e():
    weights = np.stack([sample_bootstrap_weights(query, 3, seed=0) for query in range(4000)])
    assert (weights == 0).mean(0) == pytest.approx([1 / math.e] * 3, abs=0.025)
    assert weights.mean(0) == pytest.approx([1] * 3, abs=0.05)
    assert abs(np.corrcoef(weights.T)[0, 1]) < 0.05
    assert (sample_bootstrap_weights(17, 3, seed=0) == weights[17]).all()


def test_normalizer_is_invariant_to_member_offset_and_scale():
    true_rewards = torch.randn(900, generator=torch.manual_seed(0)) + torch.linspace(0, 3, 900)
    raw = torch.stack([true_rewards, 100 * true_rewards + 7, 0.01 * true_rewards - 3], dim=1)
    normalizer = EnsembleRewardNormalizer(3, std=0.05, memory=10_000)
    for batch in raw.split(200):
        normalizer.update(batch)
    expected = 0.05 * (true_rewards - true_rewards.mean()) / true_rewards.std(correction=0)
    torch.testing.assert_close(normalizer(raw), expected, atol=1e-4, rtol=0)


def test_adaptive_l2_moves_only_outside_target_loss_ratio():
    l2 = AdaptiveL2(3, initial=1e-4, rate=0.001)
    for _ in range(10):
        l2.update(torch.tensor([[1, 1, 1], [2, 1.3, 1]]), torch.tensor([[2.0] * 3, [0.0] * 3]))
    assert l2.coefficients.tolist() == pytest.approx(
        [1e-4 * 1.001**10, 1e-4, 1e-4 / 1.001**10], 1e-5
    )


def test_select_by_disagreement_ranks_by_variance_of_win_probability():
    margins = torch.tensor([[9.0, 30, 60], [-2, 0, 2], [0, 0, 0], [-0.5, 0, 0.5]])
    assert select_by_disagreement(torch.stack([margins, 0 * margins], dim=1), 2) == [1, 3]
