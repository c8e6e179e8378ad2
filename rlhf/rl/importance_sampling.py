"""Truncated importance sampling, for actions that an inexact copy `mu` of the policy `pi` sampled.

`log_ratios` is `log pi - log mu` of each action, and NaN where `log mu` is unknown.
"""

import math

from torch import Tensor


def compute_importance_weights(log_ratios: Tensor, max_weight: float) -> Tensor:
    """`min(pi / mu, max_weight)`, detached, and 1 where `log_ratios` is NaN.

    Without truncation, `E_mu[w * f] = E_pi[f]`. Truncation bounds the variance, and adds a bias.
    """
    return log_ratios.detach().nan_to_num(0.0).exp().clamp(max=max_weight)


def summarize_log_ratios(log_ratios: Tensor, max_weight: float) -> dict[str, float]:
    """Return the mean and maximum of `|log_ratios|`, and the fraction above `max_weight`."""
    differences = log_ratios.abs()
    return {
        "log_prob_difference": differences.nanmean().item(),
        "log_prob_difference_max": differences.nan_to_num(0.0).max().item(),
        "importance_truncated": (log_ratios > math.log(max_weight)).float().mean().item(),
    }
