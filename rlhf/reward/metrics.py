"""Means, proportions and their 95% confidence intervals."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

Z_95 = 1.96
"""The 97.5th percentile of the standard normal distribution."""


def compute_wilson_interval(proportion: float, sample_size: float) -> list[float]:
    """Return the 95% Wilson score interval `[lower, upper]`, rounded to four decimals.

    Args:
        proportion: The observed mean, from 0 to 1.
        sample_size: The number of independent trials, or an effective sample size.
    """
    correction = Z_95**2 / sample_size
    center = (proportion + correction / 2) / (1 + correction)
    variance = (proportion * (1 - proportion) + correction / 4) / sample_size
    half_width = Z_95 * math.sqrt(variance) / (1 + correction)
    return [abs(round(center - half_width, 4)), round(center + half_width, 4)]  # Never -0.0.


def compute_effective_sample_size(outcomes: Sequence[float], clusters: Sequence[Hashable]) -> float:
    """Return the number of independent trials whose mean is as precise as that of `outcomes`.

    This is the outcome count divided by the design effect, the ratio of the cluster-robust
    variance to the independent one. Few clusters underestimate that ratio, so it is inflated by
    (t / z)^2 and by one perfectly correlated pseudo-cluster. It is then clipped to the range from
    independence to perfect correlation within clusters.

    Args:
        outcomes: At least one value from 0 to 1.
        clusters: The cluster of each outcome, such as its prompt.
    """
    count = len(outcomes)
    mean = sum(outcomes) / count
    cluster_residuals: defaultdict[Hashable, float] = defaultdict(float)
    for outcome, cluster in zip(outcomes, clusters, strict=True):
        cluster_residuals[cluster] += outcome - mean
    max_design_effect = sum(size**2 for size in Counter(clusters).values()) / count
    effective_cluster_count = count / max_design_effect
    if len(cluster_residuals) == 1 or min(outcomes) == max(outcomes):
        return effective_cluster_count  # The correlation cannot be estimated.
    design_effect = sum(residual**2 for residual in cluster_residuals.values()) / sum(
        (outcome - mean) ** 2 for outcome in outcomes
    )
    design_effect *= 1 + (Z_95**2 + 1) / (2 * (effective_cluster_count - 1))  # To first order.
    design_effect += max_design_effect / effective_cluster_count
    return count / min(max(design_effect, 1), max_design_effect)


def compute_mean(values: Sequence[float]) -> float | None:
    """Return the mean of `values`, or None if it is empty."""
    return sum(values) / len(values) if values else None


def compute_mean_interval(
    values: Sequence[float], weights: Sequence[float] | None = None
) -> list[float] | None:
    """Return the 95% normal interval of a mean, or None for fewer than two values.

    Args:
        values: Independent observations.
        weights: Their positive weights in the mean, such as token counts. None means equal ones.
    """
    if (count := len(values)) < 2:
        return None
    weights = [1.0] * count if weights is None else weights
    total_weight = sum(weights)
    mean = math.sumprod(values, weights) / total_weight
    residuals = (weight * (value - mean) for value, weight in zip(values, weights, strict=True))
    half_width = Z_95 * math.hypot(*residuals) / total_weight * math.sqrt(count / (count - 1))
    return [round(mean - half_width, 4), round(mean + half_width, 4)]


def summarize_proportion(
    name: str, outcomes: Sequence[float], clusters: Sequence[Hashable] | None = None
) -> dict[str, object]:
    """Return the mean under `name` and its 95% interval under `{name}_interval`.

    Args:
        name: The summary key.
        outcomes: Values from 0 to 1. If it is empty, both results are None.
        clusters: The cluster of each outcome, such as its prompt. None means independent outcomes.
    """
    proportion = compute_mean(outcomes)
    if proportion is None:
        return {name: None, f"{name}_interval": None}
    size = len(outcomes) if clusters is None else compute_effective_sample_size(outcomes, clusters)
    return {name: proportion, f"{name}_interval": compute_wilson_interval(proportion, size)}
