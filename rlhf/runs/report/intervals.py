"""95% intervals of means, and of differences between means (Welch 1947)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev
from typing import Self

NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)
T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)
"""The 97.5% quantiles of Student's t for 1 to 9 degrees of freedom."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    standard_error: float
    degrees_of_freedom: float = math.inf

    @classmethod
    def from_samples(cls, values: Sequence[float]) -> Self:
        """Return the estimate of the mean of two or more independent `values`."""
        return cls(fmean(values), stdev(values) / math.sqrt(len(values)), len(values) - 1)

    @classmethod
    def from_interval(cls, mean: float, low: float, high: float) -> Self:
        """Return the normal estimate of `mean` whose 95% interval is as wide as `[low, high]`."""
        return cls(mean, (high - low) / (2 * NORMAL_QUANTILE))

    @property
    def interval(self) -> tuple[float, float]:
        margin = get_t_quantile(self.degrees_of_freedom) * self.standard_error
        return self.mean - margin, self.mean + margin

    def __sub__(self, other: Estimate) -> Estimate:
        """Return the difference of independent estimates, by the Welch-Satterthwaite equation."""
        variance = self.standard_error**2 + other.standard_error**2
        denominator = sum(
            term.standard_error**4 / term.degrees_of_freedom for term in (self, other)
        )
        degrees_of_freedom = variance**2 / denominator if denominator else math.inf
        return Estimate(self.mean - other.mean, math.sqrt(variance), degrees_of_freedom)


def get_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5% quantile of Student's t.

    Within `T_QUANTILES`, `degrees_of_freedom` is rounded down, which widens an interval. Beyond
    it, the Cornish-Fisher expansion is accurate to 0.003.
    """
    if degrees_of_freedom < len(T_QUANTILES) + 1:
        return T_QUANTILES[max(1, int(degrees_of_freedom + 1e-9)) - 1]
    z, n = NORMAL_QUANTILE, degrees_of_freedom
    return z + (z**3 + z) / (4 * n) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * n**2)
