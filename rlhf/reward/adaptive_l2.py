"""L2 regularization, adapted to keep validation loss at 1.1 to 1.5 times training loss.

The range is from Christiano et al. 2017, and the update rule from Ibarz et al. 2018.
Shapes: B records, M ensemble members.
"""

import torch
from torch import Tensor, nn

TARGET_LOSS_RATIO_RANGE = (1.1, 1.5)
COEFFICIENT_RANGE = (1e-7, 1e-1)
LOSS_EMA_DECAY = 0.99


class AdaptiveL2(nn.Module):
    """One L2 coefficient for each ensemble member. Its buffers' names are checkpoint keys.

    Args:
        members: The ensemble's size.
        initial: The initial coefficient.
        rate: Each update multiplies or divides a coefficient by `1 + rate`.
    """

    coefficients: Tensor
    totals: Tensor
    counts: Tensor

    def __init__(self, members: int, initial: float, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("coefficients", torch.full([members], initial))
        self.register_buffer("totals", torch.zeros(2, members))
        self.register_buffer("counts", torch.zeros(2, members))

    @property
    def losses(self) -> Tensor:
        """Moving averages of training and validation loss: [2, M], NaN before any record."""
        return self.totals / self.counts

    def update(self, losses: Tensor, weights: Tensor) -> None:
        """Update the moving averages and the coefficients.

        Args:
            losses: [B, M] loss of each record under each member.
            weights: [B, M] bootstrap weights. Zero marks a validation record.
        """
        split_weights = torch.stack([weights, (weights == 0).to(weights.dtype)])
        self.totals.mul_(LOSS_EMA_DECAY).add_((split_weights * losses).sum(1))
        self.counts.mul_(LOSS_EMA_DECAY).add_(split_weights.sum(1))
        training, validation = self.losses
        ratio = validation / training
        min_ratio, max_ratio = TARGET_LOSS_RATIO_RANGE
        direction = (ratio > max_ratio).float() - (ratio < min_ratio).float()
        self.coefficients.mul_((1 + self.rate) ** direction).clamp_(*COEFFICIENT_RANGE)
