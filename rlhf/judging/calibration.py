"""Rescaling pairwise labels that position bias has compressed towards 0.5.

Let the judge's margin for the first position be `b + s + e1` in one order and `b - s + e2` in the
other: position bias `b`, signal `s` and independent noise `e`. Half their difference is the
log-odds `s + (e1 - e2) / 2`. Half their sum has no signal and the same noise variance, so its
variance over the data measures the noise. The log-odds are amplified only if they exceed it.

The test is conservative: a bias that depends on the responses counts as noise. Agreement with
known labels is the other evidence of signal.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean, variance

from rlhf.judging.scoring import compute_softmax
from rlhf_data import Comparison, Preference
from rlhf_data.records import TIE

TARGET_RMS = 3.0
"""The root mean square of the calibrated log-odds of a judge with signal."""
NO_SIGNAL_RMS = 0.01
"""The same for a judge with no signal. It is positive, so that no winner changes."""
MAX_SCALE = 50.0
"""Keeps rounding errors from being amplified into labels."""
SIGNAL_Z_SCORE = 2.33
"""The one-sided 1% critical value of the test for signal."""


@dataclass(frozen=True)
class Calibration:
    scale: float = 1.0
    """Multiplies the log-odds."""
    has_signal: bool | None = None
    """None if the noise cannot be measured: with one order only, or with fewer than two pairs."""
    order_consistency: float | None = None
    """The fraction of the log-odds' mean square that the noise does not explain."""


def get_order_margins(preference: Preference) -> list[list[float]]:
    """Return, for each comparison of `preference`, each order's logit margin for item `i`."""
    margins: dict[tuple[int, int], list[float]] = defaultdict(list)
    for order in preference.audit["orders"]:
        (first, second), margin = order["displayed"], order["logits"][0] - order["logits"][1]
        margins[min(first, second), max(first, second)].append(
            margin if first < second else -margin
        )
    return [margins[i, j] for i, j, _ in preference.comparisons]


def estimate_calibration(
    preferences: Iterable[Preference], assume_signal: bool = False
) -> Calibration:
    """Estimate the scale of the log-odds, and test for signal.

    Args:
        preferences: Pairwise labels, with their audit records.
        assume_signal: Whether there is other evidence of signal, which replaces the test.
    """
    log_odds, biases, independent_count = [], [], 0
    for preference in preferences:
        independent_count += len(preference.query.items) - 1
        for margins in get_order_margins(preference):
            log_odds.append(fmean(margins))
            biases += [(margins[0] - swapped) / 2 for swapped in margins[1:]]
    if not log_odds or (len(biases) < 2 and not assume_signal):
        return Calibration()
    rms = math.hypot(*log_odds) / math.sqrt(len(log_odds))
    if rms * MAX_SCALE < NO_SIGNAL_RMS:
        return Calibration(1.0, has_signal=False)
    scale = min(MAX_SCALE, TARGET_RMS / rms)
    if len(biases) < 2:
        return Calibration(scale, has_signal=True)
    noise_fraction = variance(bias / rms for bias in biases)
    consistency = max(0.0, 1 - noise_fraction)
    # With no signal, log(noise_fraction) is about normal with mean 0 and this standard deviation.
    standard_error = 2 / math.sqrt(independent_count - 1)
    if assume_signal or noise_fraction < math.exp(-SIGNAL_Z_SCORE * standard_error):
        return Calibration(scale, True, consistency)
    return Calibration(min(1.0, NO_SIGNAL_RMS / rms), False, consistency)


def scale_labels(preference: Preference, scale: float) -> Preference:
    """Return `preference` with each label replaced by sigmoid(`scale` * mean order margin)."""
    pairs = zip(preference.comparisons, get_order_margins(preference), strict=True)
    comparisons = tuple(
        Comparison(i, j, compute_softmax(scale * fmean(margins), 0)[0])
        for (i, j, _), margins in pairs
    )
    return replace(preference, comparisons=comparisons, audit={**preference.audit, "scale": scale})


def harden_labels(preference: Preference) -> Preference:
    """Return `preference` with each label rounded to 0 or 1. Exactly 0.5 remains a tie."""
    comparisons = tuple(
        Comparison(i, j, p if p == TIE else float(p > TIE)) for i, j, p in preference.comparisons
    )
    return replace(preference, comparisons=comparisons)
