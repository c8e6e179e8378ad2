"""Policy-gradient losses. Every function is elementwise."""

import torch
from torch import Tensor


def compute_clipped_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip_range: float
) -> Tensor:
    """`-min(r * A, clamp(r, 1 - e, 1 + e) * A)`, `r = pi / pi_old` (Schulman et al. 2017, eq. 7).

    Args:
        log_probs: `log pi` of each action.
        old_log_probs: `log pi_old`, of the policy that chose the actions.
        advantages: `A`.
        clip_range: `e`.
    """
    ratio = (log_probs - old_log_probs).exp()
    clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratio * advantages, clipped_ratio * advantages)


def estimate_kl(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """`q - ln q - 1` with `q = pi_ref / pi`: unbiased for KL(pi || pi_ref), and never negative.

    Shao et al. 2024, eq. 4.

    Args:
        log_probs: `log pi` of actions that were sampled from `pi`.
        reference_log_probs: `log pi_ref` of the same actions.
    """
    log_ratio = reference_log_probs - log_probs
    return log_ratio.exp() - log_ratio - 1
