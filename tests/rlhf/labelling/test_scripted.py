import math

import numpy as np
import pytest

from rlhf.labelling.scripted import label_pair

REFERENCE_RETURNS = np.arange(-10.0, 11)


def sample_labels(teacher, first, second, count=1):
    rng, rewards = np.random.default_rng(0), np.array([first, second], float)
    return [label_pair(teacher, rewards, REFERENCE_RETURNS, rng) for _ in range(count)]


@pytest.mark.parametrize(
    ("teacher", "first", "second", "expected"),
    [
        ("oracle", [1, 0], [0, 0], 1),
        ("oracle", [0, 0], [0, 1], 0),
        ("oracle", [1, 0], [0, 1], 0.5),
        ("myopic", [1, 0], [0, 0.95], 0),
        ("skip", [-9], [-8], None),
        ("skip", [-9], [3], 0),
        ("equal", [1], [1.2], 0.5),
        ("equal", [1], [3], 0),
    ],
)
def test_label_pair_with_deterministic_teacher(teacher, first, second, expected):
    assert sample_labels(teacher, first, second) == [expected]


@pytest.mark.parametrize(
    ("teacher", "probability"), [("noisy", 1 / (1 + math.exp(-1))), ("mistake", 0.9)]
)
def test_label_pair_with_stochastic_teacher(teacher, probability):
    assert np.mean(sample_labels(teacher, [1], [0], 4000)) == pytest.approx(probability, abs=0.02)
