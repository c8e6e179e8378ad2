import pytest
import torch

from rlhf.judging.diagnostics import compute_calibration_error
from rlhf.judging.head import fit_head
from rlhf.judging.head_features import compute_signal_p_value, project_features
from rlhf.reward.bradley_terry import Pairs
from rlhf_data import Comparison, InputError


def create_records(count, signal, seed):
    """Pairs labelled by a Bradley-Terry model whose reward is linear in layer 1 of 2."""
    generator = torch.Generator().manual_seed(seed)
    states = torch.randn(count, 2, 2, 8, generator=generator)
    probabilities = (signal * (states[:, 0, 1] - states[:, 1, 1]).sum(-1)).sigmoid()
    labels = probabilities.bernoulli(generator=generator)
    return states, [[Comparison(0, 1, p)] for p in labels.tolist()], probabilities


def create_clusters(count, size=1):
    return [str(index // size).encode() for index in range(count)]


def predict_probabilities(head, states):
    scores = head.compute_scores(states)
    return (scores[:, 0] - scores[:, 1]).sigmoid()


@pytest.mark.slow
def test_fit_head_recovers_the_planted_layer_and_probabilities():
    states, comparisons, _ = create_records(300, signal=0.5, seed=0)
    states = states * torch.logspace(-2, 2, 8) + 50  # Neither scale nor offset may matter.
    head = fit_head(list(states), comparisons, create_clusters(300))
    test_states, _, expected = create_records(2000, signal=0.5, seed=1)
    predicted = predict_probabilities(head, test_states * torch.logspace(-2, 2, 8) + 50)
    assert head.has_signal and head.layer_index == 1
    assert (predicted - expected).abs().mean() < 0.08


@pytest.mark.slow
def test_fit_head_keeps_labels_near_half_without_signal():
    states, comparisons, _ = create_records(100, signal=0, seed=0)
    head = fit_head(list(states), comparisons, create_clusters(100))
    assert not head.has_signal
    assert (predict_probabilities(head, states) - 0.5).abs().max() < 0.02


@pytest.mark.slow
def test_fit_head_keeps_the_records_of_a_prompt_in_one_fold():
    """Ten copies of each random label would look like signal if they were split among folds."""
    states = torch.randn(20, 2, 1, 64, generator=torch.Generator().manual_seed(0))
    states, comparisons = list(states.repeat_interleave(10, 0)), [[Comparison(0, 1, 1)]] * 200
    assert not fit_head(states, comparisons, create_clusters(200, size=10)).has_signal
    assert fit_head(states, comparisons, create_clusters(200)).has_signal


@pytest.mark.slow
def test_fit_head_learns_from_rankings_of_different_sizes():
    generator = torch.Generator().manual_seed(0)
    states = [torch.randn(2 + index % 3, 1, 4, generator=generator) for index in range(40)]
    comparisons = [
        [Comparison(0, j, float(record[0, 0, 0] > record[j, 0, 0])) for j in range(1, len(record))]
        for record in states
    ]
    weights = fit_head(states, comparisons, create_clusters(40)).weights
    assert weights[0] / weights.norm() > 0.95


@pytest.mark.parametrize(("is_constant", "p"), [(True, 1.0), (False, 0.5)])
def test_fit_head_returns_zero_weights_for_degenerate_input(is_constant, p):
    states = torch.ones(10, 2, 1, 4) if is_constant else torch.arange(80.0).view(10, 2, 1, 4)
    head = fit_head(list(states), [[Comparison(0, 1, p)]] * 10, create_clusters(10))
    assert not head.has_signal and not head.weights.any()


@pytest.mark.slow
def test_compute_signal_p_value_is_uniform_without_signal():
    generator, p_values = torch.Generator().manual_seed(0), []
    pairs, cluster_ids = Pairs.of([[Comparison(0, 1, 1)]] * 24), torch.arange(24) // 2
    for seed in range(200):
        states = torch.randn(3, 24, 2, 8, generator=generator)
        layers = [project_features(list(layer), (10.0, 0.1)) for layer in states]
        p_values.append(compute_signal_p_value(layers, pairs, cluster_ids, seed))
    assert sum(p <= 0.01 for p in p_values) <= 6
    assert sum(p_values) / len(p_values) == pytest.approx(0.5, abs=0.06)


def test_fit_head_requires_ten_prompts():
    states, comparisons, _ = create_records(90, signal=1, seed=0)
    with pytest.raises(InputError, match="at least 10 distinct prompts, and has 9"):
        fit_head(list(states), comparisons, create_clusters(90, size=10))


def test_compute_calibration_error_weights_bins_by_size():
    error = compute_calibration_error([1, 1, 1, 0.55], [1, 0, 1, 1])
    assert error == pytest.approx(3 / 4 * 1 / 3 + 1 / 4 * 0.45)
