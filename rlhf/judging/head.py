"""A linear Bradley-Terry head on frozen hidden states, selected by cross-validation over prompts.

The layer and the L2 coefficient are selected by 5-fold cross-validation. The best of many
candidates looks better than it is, so accuracy and calibration use nested cross-validation: each
fold is predicted by the candidate that the other four folds select.

Shapes: B records, at most K responses in a record, L layers, D hidden units, C candidates
(layer and L2 coefficient).
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from rlhf.judging.calibration import NO_SIGNAL_RMS
from rlhf.judging.head_features import HeadFeatures, compute_signal_p_value, project_features
from rlhf.reward import bradley_terry
from rlhf.reward.bradley_terry import Pairs
from rlhf_data import Comparison, InputError
from rlhf_data.records import TIE

FOLD_COUNT, MIN_PROMPTS = 5, 10
L2_COEFFICIENTS = (100.0, 10.0, 1.0, 0.1)
"""Relative to the summed loss, for features of about unit norm."""
EXCLUDED_FOLDS = [
    frozenset(folds) for size in (0, 1, 2) for folds in combinations(range(FOLD_COUNT), size)
]
"""The training sets: of the final head, of the outer folds, and of the inner folds."""
SIGNIFICANCE_LEVEL = 0.01
SCALE_PRIOR_STD = 5.0
"""Keeps the calibrated log-odds finite when the labels are separable."""


@dataclass(frozen=True)
class FittedHead:
    layer_index: int
    """An index into the L layers of the hidden states."""
    l2_coefficient: float
    weights: Tensor  # [D], calibrated: a difference of scores is a log-odds
    has_signal: bool
    """Whether the features predict the labels significantly. If not, labels are near 0.5."""
    outcomes: list[float]
    """Whether the nested prediction was correct, for each comparison that is not a tie."""

    def compute_scores(self, hidden_states: Tensor) -> Tensor:
        """Return the calibrated scores of `hidden_states`: [..., L, D] -> [...]."""
        return hidden_states[..., self.layer_index, :].double() @ self.weights


def fit_head(
    hidden_states: Sequence[Tensor],
    comparisons: Sequence[Sequence[Comparison]],
    clusters: Sequence[bytes],
    seed: int = 0,
) -> FittedHead:
    """Select, fit and calibrate a head.

    Args:
        hidden_states: For each record, [its responses, L, D].
        comparisons: For each record, its labels.
        clusters: For each record, the key of its prompt. A cluster stays within one fold.
        seed: Seeds the assignment of clusters to folds.
    """
    cluster_ids = _shuffle_cluster_ids(clusters, seed)
    folds, pairs = cluster_ids % FOLD_COUNT, Pairs.of(comparisons)
    masks = torch.stack([~torch.isin(folds, torch.tensor([*f])) for f in EXCLUDED_FOLDS])
    layers = [
        project_features([states[:, layer] for states in hidden_states], L2_COEFFICIENTS)
        for layer in range(hidden_states[0].shape[1])
    ]
    layer_fits = [_fit_layer(features, pairs, masks) for features in layers]
    weights, scores = (torch.cat(parts) for parts in zip(*layer_fits, strict=True))

    def predict_out_of_fold(*also_excluded: int) -> Tensor:
        """Score each record by the heads that were trained without its fold: [C, B, K]."""
        by_fold = [
            EXCLUDED_FOLDS.index(frozenset({fold, *also_excluded})) for fold in range(FOLD_COUNT)
        ]
        return scores[:, torch.tensor(by_fold)[folds], torch.arange(len(folds))]

    out_of_fold = predict_out_of_fold()
    margin_rms = pairs.compute_margins(out_of_fold).square().mean(-1).sqrt().clamp(min=1e-12)  # [C]
    nested_scores = torch.zeros_like(out_of_fold[0])
    for fold in range(FOLD_COUNT):
        selected = _select_candidate(predict_out_of_fold(fold), pairs, folds != fold)
        nested_scores[folds == fold] = out_of_fold[selected, folds == fold] / margin_rms[selected]

    has_signal = compute_signal_p_value(layers, pairs, cluster_ids, seed) <= SIGNIFICANCE_LEVEL
    scale = _fit_scale(nested_scores, pairs) if has_signal else NO_SIGNAL_RMS
    selected = _select_candidate(out_of_fold, pairs, folds >= 0)
    layer_index, l2_index = divmod(selected, len(L2_COEFFICIENTS))
    return FittedHead(
        layer_index,
        L2_COEFFICIENTS[l2_index],
        weights[selected, 0].double() * scale / margin_rms[selected],
        has_signal,
        bradley_terry.compute_correctness(nested_scores, pairs).tolist(),
    )


def fit_ensemble_members(
    hidden_states: Sequence[Tensor],
    comparisons: Sequence[Sequence[Comparison]],
    multiplicities: Tensor,
    head: FittedHead,
) -> Tensor:
    """Refit `head` on M bootstrap resamples, and return weights at its scale: [M, D].

    Args:
        hidden_states: For each record, [its responses, L, D].
        comparisons: For each record, its labels.
        multiplicities: [M, B] occurrences of each record in each resample.
        head: The result of `fit_head` on these records, whose layer and L2 coefficient are kept.
    """
    layer_states = [states[:, head.layer_index] for states in hidden_states]
    masks = torch.cat([torch.ones(1, len(comparisons)), multiplicities.clamp(min=1e-6)])
    features = project_features(layer_states, L2_COEFFICIENTS)
    weights, _ = _fit_layer(features, Pairs.of(comparisons), masks)
    full, *members = weights[L2_COEFFICIENTS.index(head.l2_coefficient)].double()
    return torch.stack(members) * head.weights.norm() / full.norm().clamp(min=1e-12)


def check_prompt_count(clusters: Sequence[bytes]) -> None:
    """Raise `InputError` if `clusters` has fewer than `MIN_PROMPTS` distinct keys."""
    if (prompt_count := len(set(clusters))) < MIN_PROMPTS:
        raise InputError(
            f"--fit-labels needs usable labels for at least {MIN_PROMPTS} distinct prompts, "
            f"and has {prompt_count}"
        )


def _shuffle_cluster_ids(clusters: Sequence[bytes], seed: int) -> Tensor:
    """Number the distinct clusters in a random order, and return each record's number: [B]."""
    check_prompt_count(clusters)
    distinct = sorted(set(clusters))
    random.Random(seed).shuffle(distinct)
    cluster_ids = {cluster: index for index, cluster in enumerate(distinct)}
    return torch.tensor([cluster_ids[cluster] for cluster in clusters])


def _fit_layer(features: HeadFeatures, pairs: Pairs, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a head for each of the R L2 coefficients and each of the M training sets `masks` [M, B].

    Returns:
        The weights [R, M, D], and the scores [R, M, B, K].
    """
    l2 = torch.tensor(L2_COEFFICIENTS)[:, None, None]
    record_weights = masks / masks.float().mean(-1, keepdim=True)
    preconditioner = features.preconditioner[:, None]
    parameters = torch.zeros(len(l2), len(masks), len(features.basis), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [parameters], max_iter=40, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_scores() -> Tensor:
        return (parameters * preconditioner @ features.values.T)[..., features.response_indices]

    def compute_objective() -> Tensor:
        optimizer.zero_grad()
        losses = bradley_terry.compute_record_losses(compute_scores(), pairs)
        penalty = l2 / 2 * (parameters * preconditioner).square()
        objective = (record_weights * losses).sum() + penalty.sum()
        objective.backward()
        return objective.detach()

    optimizer.step(compute_objective)
    with torch.no_grad():
        return (parameters * preconditioner) @ features.basis, compute_scores()


def _select_candidate(scores: Tensor, pairs: Pairs, record_mask: Tensor) -> int:
    """Return the candidate of `scores` [C, B, K] whose margins correlate best with the labels.

    Unlike the loss, the correlation ignores the scale, which calibration sets afterwards.
    """
    margins, weights = pairs.compute_margins(scores), pairs.weight * record_mask[pairs.record]
    norms = (weights * margins.square()).sum(-1).sqrt().clamp(min=1e-12)
    return int(((weights * (pairs.p - TIE) * margins).sum(-1) / norms).argmax())


def _fit_scale(scores: Tensor, pairs: Pairs) -> float:
    """Return the most probable multiplier of `scores` [B, K] (temperature scaling)."""
    scales = torch.logspace(-2, 1.5, 351)
    losses = bradley_terry.compute_record_losses(scales[:, None, None] * scores, pairs).sum(-1)
    return float(scales[(losses + (scales / SCALE_PRIOR_STD).square() / 2).argmin()])
