"""Scripted teachers, which compare clips by their true rewards.

The oracle is the teacher of Christiano et al. 2017, and the imperfect ones follow B-Pref (Lee et
al. 2021). B-Pref derives the thresholds of `skip` and `equal` from the mean return. Here they come
from the distribution of recent clips' returns, which also works when rewards are negative.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rlhf_data.records import TIE

Teacher = Literal["oracle", "noisy", "mistake", "myopic", "skip", "equal"]

MISTAKE_PROBABILITY = 0.1
MYOPIC_DISCOUNT = 0.9
SKIP_QUANTILE = 0.25
TIE_THRESHOLD_IN_STDS = 0.1


def label_pair(
    teacher: Teacher,
    rewards: NDArray[np.floating],
    reference_returns: NDArray[np.floating],
    rng: np.random.Generator,
) -> float | None:
    """Return the probability that the first clip is better, or None for "cannot tell".

    Args:
        teacher: The rule to apply.
        rewards: The true reward of each step of both clips: [2, steps].
        reference_returns: The returns of a sample of recent clips.
        rng: The source of the noise of `noisy` and `mistake`.
    """
    if teacher == "myopic":
        rewards = rewards * MYOPIC_DISCOUNT ** np.arange(rewards.shape[1])[::-1]
    first, second = rewards.sum(axis=1, dtype=np.float64)
    label = TIE if first == second else float(first > second)
    match teacher:
        case "noisy":
            return float(first - second > rng.logistic())
        case "mistake" if rng.random() < MISTAKE_PROBABILITY:
            return 1 - label
        case "skip" if max(first, second) < np.quantile(reference_returns, SKIP_QUANTILE):
            return None
        case "equal" if abs(first - second) < TIE_THRESHOLD_IN_STDS * reference_returns.std():
            return TIE
    return label
