import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlhf.reward import bradley_terry as bt
from rlhf_data import Comparison, InputError, Preference, Query

scores = st.floats(-30, 30, width=32)
rows = st.lists(scores, min_size=2, max_size=9)
noises = st.sampled_from([0.0, 0.1])


def make_ranking(ranks):
    return Preference.ranking(Query(tuple(map(str, range(len(ranks))))), ranks).comparisons


def compute_loss(values, records, noise=0.0):
    return bt.loss(torch.tensor(values), bt.Pairs.of(records), noise).item()


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_loss_of_tie_at_equal_scores_is_ln_2(noise):
    assert compute_loss([[3.0, 3.0]], [[Comparison(0, 1, 0.5)]], noise) == pytest.approx(
        math.log(2)
    )


@given(scores, scores, st.floats(0, 1), noises)
def test_loss_is_cross_entropy_of_preference_model(a, b, p, noise):
    first, second = ((1 - noise) / (1 + math.exp(x)) + noise / 2 for x in (b - a, a - b))
    expected = -p * math.log(first) - (1 - p) * math.log(second)
    assert compute_loss([[a, b]], [[Comparison(0, 1, p)]], noise) == pytest.approx(
        expected, 1e-4, 1e-5
    )


@pytest.mark.parametrize("margin", [10.0, 1e4, 1e30])
def test_loss_is_bounded_with_label_noise(margin):
    values = torch.tensor([[0.0, margin]], requires_grad=True)
    loss = bt.loss(values, bt.Pairs.of([[Comparison(0, 1, 1.0)]]), noise=0.1)
    loss.backward()
    assert -math.log(0.051) < loss.item() <= -math.log(0.05) + 1e-6
    assert values.grad.isfinite().all()


@given(rows, st.floats(-10, 10), noises, st.randoms())
def test_loss_is_invariant_to_shift_permutation_and_padding(row, shift, noise, random):
    ranks = [random.randrange(4) for _ in row]
    order = random.sample(range(len(row)), len(row))
    expected = pytest.approx(compute_loss([row], [make_ranking(ranks)], noise), abs=1e-4)
    assert compute_loss([[x + shift for x in row]], [make_ranking(ranks)], noise) == expected
    assert (
        compute_loss([[row[i] for i in order]], [make_ranking([ranks[i] for i in order])], noise)
        == expected
    )
    assert compute_loss([[*row, math.nan, math.inf]], [make_ranking(ranks)], noise) == expected


def test_loss_weights_ranking_and_pair_equally():
    nine, two = torch.randn(9, generator=torch.manual_seed(0)).tolist(), [1.0, -2.0]
    records = [make_ranking(range(9)), make_ranking([0, 1])]
    assert [len(record) for record in records] == [36, 1]
    separate_sum = compute_loss([nine], records[:1]) + compute_loss([two], records[1:])
    assert compute_loss([nine, two + [0.0] * 7], records) == pytest.approx(separate_sum / 2)


def test_minimizing_loss_recovers_true_scores_from_soft_labels():
    true_scores = torch.tensor([-1.5, 0.0, 0.5, 1.0])
    soft = [
        Comparison(i, j, (true_scores[i] - true_scores[j]).sigmoid().item())
        for i, j, _ in make_ranking(range(4))
    ]
    fitted = torch.zeros(1, 4, requires_grad=True)
    optimizer = torch.optim.SGD([fitted], lr=5)
    for _ in range(200):
        optimizer.zero_grad()
        bt.loss(fitted, bt.Pairs.of([soft])).backward()
        optimizer.step()
    torch.testing.assert_close(fitted[0].detach(), true_scores, atol=1e-3, rtol=0)


def test_compute_correctness_skips_ties_and_is_half_for_equal_scores():
    pairs = bt.Pairs.of(
        [[Comparison(0, 1, 1), Comparison(0, 1, 0.2), Comparison(0, 1, 0.5), Comparison(1, 2, 1)]]
    )
    assert bt.compute_correctness(torch.tensor([[1.0, 0.0, 0.0]]), pairs).tolist() == [1, 0, 0.5]


@pytest.mark.parametrize(
    "triple", [(0, 0, 1), (0, 2, 1), (-1, 0, 1), (0, 1, 1.5), (0, 1, math.nan)]
)
def test_preference_refuses_invalid_comparison(triple):
    with pytest.raises(InputError, match="comparison"):
        Preference(Query(("a", "b")), (Comparison(*triple),))
