import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlhf.reward.metrics import compute_mean_interval, compute_wilson_interval, summarize_proportion

outcome_lists = st.lists(st.sampled_from([0.0, 0.5, 1.0]), min_size=1, max_size=50)


def test_wilson_interval_matches_known_value():
    assert compute_wilson_interval(0.5, 100) == [0.4038, 0.5962]


def test_mean_interval_matches_known_values():
    assert compute_mean_interval([1.0]) is None
    assert compute_mean_interval([1.0, 3.0]) == [0.04, 3.96]  # The standard error is 1.
    assert compute_mean_interval([0.0, 4.0], [3, 1]) == [-1.94, 3.94]  # Mean 1, standard error 1.5.


def test_summarize_proportion_is_none_without_outcomes():
    assert summarize_proportion("p", [], []) == {"p": None, "p_interval": None}


@given(outcome_lists)
def test_singleton_clusters_give_wilson_interval(outcomes):
    clustered = summarize_proportion("p", outcomes, range(len(outcomes)))
    assert clustered == summarize_proportion("p", outcomes)


@given(outcome_lists)
def test_one_cluster_counts_as_one_trial(outcomes):
    summary = summarize_proportion("p", outcomes, ["prompt"] * len(outcomes))
    assert summary["p_interval"] == compute_wilson_interval(summary["p"], 1)


@pytest.mark.parametrize("correlation", [0.01, 0.3, 0.9])
@pytest.mark.parametrize("sizes", [[40] * 2, [20] * 5, [6] * 50, [150] + [3] * 30])
def test_clustered_interval_covers_true_proportion(sizes, correlation):
    """Outcomes are beta-binomial, with the given correlation within a cluster."""
    rng, clusters = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    concentration, intervals = 1 / correlation - 1, []
    for _ in range(300):
        probabilities = rng.beta(0.7 * concentration, 0.3 * concentration, len(sizes))
        outcomes = rng.binomial(1, probabilities[clusters]).tolist()
        intervals.append(summarize_proportion("p", outcomes, clusters.tolist())["p_interval"])
    lower, upper = np.transpose(intervals)
    min_coverage = 0.89 if len(sizes) == 2 else 0.93  # Wilson's own is 1 - 0.3**2 for two trials.
    assert np.mean((lower <= 0.7) & (upper >= 0.7)) >= min_coverage
    if len(sizes) == 50:
        true_std = np.sqrt(0.21 * (1 + 5 * correlation) / 300)
        assert np.mean(upper - lower) == pytest.approx(2 * 1.96 * true_std, rel=0.12)
