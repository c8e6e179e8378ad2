"""Standardizing a layer's hidden states for a linear head, and testing them for signal.

Shapes: B records, at most K responses in a record, N responses in total, D hidden units, E
principal components, R L2 coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlhf.reward.bradley_terry import Pairs
from rlhf_data.records import TIE

PERMUTATION_COUNT = 2000


@dataclass(frozen=True)
class HeadFeatures:
    """One layer's hidden states, centered within each record, in their principal components."""

    values: Tensor  # [N, E], with rows of about unit norm
    response_indices: Tensor  # [B, K] the row of `values` for each response, padded with 0
    basis: Tensor  # [E, D] maps weights on `values` to weights on the hidden states
    preconditioner: Tensor  # [R, E] about the inverse square root of the loss's Hessian at zero


def project_features(states: Sequence[Tensor], l2_coefficients: Sequence[float]) -> HeadFeatures:
    """Standardize and rotate `states`, which has [its responses, D] for each record.

    The preconditioner has one row for each of `l2_coefficients`.
    """
    centered = torch.cat([record - record.mean(0) for record in states])
    std = centered.square().mean(0).sqrt()
    # A constant unit gets no weight, and a nearly constant one a bounded weight.
    inverse_scale = (std > 0) / (len(std) ** 0.5 * (std + 1e-3 * std.median()).clamp(min=1e-12))
    left, singular_values, basis = torch.linalg.svd(centered * inverse_scale, full_matrices=False)
    indices = torch.arange(len(centered)).split([len(record) for record in states])
    return HeadFeatures(
        left * singular_values,
        pad_sequence(list(indices), batch_first=True),
        basis * inverse_scale,
        (singular_values.square() / 2 + torch.tensor(l2_coefficients)[:, None]).rsqrt(),
    )


def compute_signal_p_value(
    layers: Sequence[HeadFeatures], pairs: Pairs, cluster_ids: Tensor, seed: int
) -> float:
    """Return the p-value of a permutation test of "the labels are independent of the features".

    The statistic is the largest standardized score statistic (the squared norm of the loss's
    preconditioned gradient at zero) over layers and L2 coefficients. A permutation reverses all
    labels of a random subset of clusters. A z-test of cross-validated predictions would reject
    far too often, because the folds' predictions are dependent.

    Args:
        layers: The features of each layer.
        pairs: The labels.
        cluster_ids: The cluster of each record, numbered from 0: [B].
        seed: Seeds the permutations.
    """
    shape = PERMUTATION_COUNT, int(cluster_ids.max()) + 1
    signs = 2.0 * torch.randint(2, shape, generator=torch.Generator().manual_seed(seed)) - 1
    signs[0] = 1  # The observed labels.
    statistics = []
    for features in layers:
        differences = pairs.compute_margins(
            features.values.T[:, features.response_indices]
        ).T  # [P, E]
        terms = (pairs.weight * (pairs.p - TIE))[:, None] * differences
        gradients = terms.new_zeros(shape[1], terms.shape[1])
        gradients.index_add_(0, cluster_ids[pairs.record], terms)
        statistics.append((signs @ gradients).square() @ features.preconditioner.square().T)
    values = torch.cat(statistics, dim=1)
    maxima = ((values - values.mean(0)) / values.std(0).clamp(min=1e-12)).amax(1)
    return (maxima >= maxima[0]).float().mean().item()
