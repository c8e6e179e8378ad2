"""Selecting queries by ensemble disagreement. Shapes: C candidates, K items, M members."""

import torch
from torch import Tensor


def compute_disagreement(scores: Tensor) -> Tensor:
    """Return the variance over members of P(item i wins against j), averaged over all pairs.

    Args:
        scores: [C, K, M] score of each item under each member.

    Returns:
        [C] disagreement about each candidate.
    """
    first, second = torch.combinations(torch.arange(scores.shape[1])).T
    return (scores[:, first] - scores[:, second]).sigmoid().var(-1, correction=0).mean(1)


def select_by_disagreement(scores: Tensor, count: int) -> list[int]:
    """Return the indices of the candidates with the highest disagreement, by a stable sort.

    Args:
        scores: [C, K, M] score of each item under each member.
        count: The number of candidates to select.
    """
    return compute_disagreement(scores).argsort(descending=True, stable=True)[:count].tolist()
