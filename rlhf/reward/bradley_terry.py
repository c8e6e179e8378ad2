"""The Bradley-Terry loss: the one loss behind clip rewards, reward models and DPO.

Shapes: B records in a batch, at most K items in a record, P comparisons in the whole batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlhf_data.records import TIE, Comparison


@dataclass(frozen=True)
class Pairs:
    """Every comparison of a batch of records, so that each item is scored only once."""

    record: Tensor  # [P] row of the scores
    i: Tensor  # [P] column of the first item
    j: Tensor  # [P] column of the second item
    p: Tensor  # [P] probability that the first item is better
    weight: Tensor  # [P] one over the number of comparisons in the record

    @classmethod
    def of(
        cls, records: Sequence[Sequence[Comparison]], device: torch.device | str = "cpu"
    ) -> Self:
        """Collect the comparisons of each of the B `records` into tensors on `device`."""
        rows = [
            (row, i, j, p, 1 / len(comparisons))
            for row, comparisons in enumerate(records)
            for i, j, p in comparisons
        ]
        is_cuda = torch.device(device).type == "cuda"  # A blocking copy would wait for the GPU.
        columns = torch.tensor(rows, dtype=torch.float32).to(device, non_blocking=is_cuda).T
        record, i, j = columns[:3].long()
        return cls(record, i, j, columns[3], columns[4])

    def compute_margins(self, scores: Tensor) -> Tensor:
        """Return `s_i - s_j` for each comparison: `scores` [..., B, K] -> [..., P].

        Padding is ignored.
        """
        return scores[..., self.record, self.i].float() - scores[..., self.record, self.j].float()


def compute_log_probability(margins: Tensor, noise: float = 0.0) -> Tensor:
    """Return `ln P(i is preferred) = ln((1 - noise) * sigmoid(s_i - s_j) + noise / 2)`.

    Args:
        margins: `s_i - s_j`, of any shape.
        noise: The probability of a uniformly random label (Christiano et al. 2017, section 2.2.3).
    """
    if noise == 0:
        return logsigmoid(margins)
    floor = margins.new_tensor(math.log(noise / 2))
    return torch.logaddexp(math.log1p(-noise) + logsigmoid(margins), floor)


def compute_record_losses(scores: Tensor, pairs: Pairs, noise: float = 0.0) -> Tensor:
    """Return the cross-entropy against the labels, averaged within each record: [..., B].

    Args:
        scores: [..., B, K] score of each item.
        pairs: The batch's comparisons.
        noise: The probability of a uniformly random label.
    """
    margins = pairs.compute_margins(scores)
    first, second = (
        compute_log_probability(margins, noise),
        compute_log_probability(-margins, noise),
    )
    losses = -(pairs.p * first + (1 - pairs.p) * second)
    return losses.new_zeros(scores.shape[:-1]).index_add(-1, pairs.record, pairs.weight * losses)


def loss(scores: Tensor, pairs: Pairs, noise: float = 0.0) -> Tensor:
    """Return the mean of `compute_record_losses(scores, pairs, noise)`.

    Every record has the same weight whatever its K (Ouyang et al. 2022, eq. 1).
    """
    return compute_record_losses(scores, pairs, noise).mean()


def compute_correctness(scores: Tensor, pairs: Pairs) -> Tensor:
    """Return, for each of `pairs` that is not a tie, 1 if `scores` [B, K] agree with its label.

    The value is 0 if they disagree, and 0.5 if the two scores are equal.
    """
    agreement = pairs.compute_margins(scores).sign() * (pairs.p - TIE).sign()
    return (agreement[pairs.p != TIE] + 1) / 2
