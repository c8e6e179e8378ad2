"""Bootstrap resampling and output normalization for an ensemble of reward models.

Shapes: M members.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


def sample_bootstrap_weights(query_id: int, members: int, seed: int) -> NDArray[np.int64]:
    """Return a query's multiplicity in each member's resample: [M], drawn from Poisson(1).

    A member validates on the fraction 1/e of queries that have weight zero. The weights do not
    change as labels arrive, so no query moves between training and validation.

    Args:
        query_id: The query's id in its store.
        members: The ensemble's size.
        seed: The run's seed.
    """
    return np.random.default_rng([seed, query_id]).poisson(1.0, members)


class EnsembleRewardNormalizer(nn.Module):
    """Standardizes each member's output, then averages the members.

    Preferences determine neither the offset nor the scale of a reward, so raw outputs cannot be
    averaged. The buffers' names are stored keys.

    Args:
        members: The ensemble's size.
        std: The standard deviation of each member's normalized output.
        memory: The running statistics cover about this many of the latest outputs.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, members: int, std: float, memory: int) -> None:
        super().__init__()
        self.std, self.memory = std, memory
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(members))
        self.register_buffer("variance", torch.ones(members))

    def update(self, raw: Tensor) -> None:
        """Update the running statistics with `raw` outputs [..., M]."""
        raw = raw.reshape(-1, len(self.mean))
        self.count.clamp_(max=self.memory).add_(len(raw))
        update_moments(self.mean, self.variance, raw, len(raw) / self.count)

    def forward(self, raw: Tensor) -> Tensor:
        """Return the mean over members of the normalized `raw` outputs: [..., M] -> [...]."""
        return self.std * ((raw - self.mean) / (self.variance.sqrt() + 1e-6)).mean(-1)


def update_moments(mean: Tensor, variance: Tensor, batch: Tensor, weight: Tensor) -> None:
    """Update running moments in place to those of their mixture with a batch.

    Args:
        mean: [D] running mean.
        variance: [D] running population variance.
        batch: [N, D] new samples.
        weight: The scalar mixture weight of `batch`, from 0 to 1.
    """
    shift = batch.mean(0) - mean
    variance.lerp_(batch.var(0, correction=0), weight).add_(weight * (1 - weight) * shift.square())
    mean.add_(weight * shift)
