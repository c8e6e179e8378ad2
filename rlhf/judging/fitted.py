"""Labelling with a head on a frozen judge's hidden states, fitted to a few known labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from rlhf.judging.comparisons import compare_scores
from rlhf.judging.features import FeatureCache, FeatureJudge, Features
from rlhf.judging.head import FittedHead, fit_head
from rlhf.judging.interface import JudgePrompt
from rlhf.judging.scoring import NOT_FINITE_REASON, PreparedQuery, Skip
from rlhf.reward.metrics import summarize_proportion
from rlhf.runtime.console import create_progress_bar
from rlhf_data import Preference
from rlhf_data.records import TIE
from rlhf_data.splits import get_cluster_keys

type FeatureFunction = Callable[[Sequence[JudgePrompt]], list[Features]]


@dataclass(frozen=True)
class FittedJudge:
    judge: FeatureJudge
    head: FittedHead
    summary: dict[str, Any]
    """The data that the head was fitted to, and its nested cross-validation accuracy."""

    def label_prepared_queries(
        self, prepared: Sequence[PreparedQuery | Skip], cache: FeatureCache | None = None
    ) -> list[Preference | Skip]:
        """Return a calibrated preference or a `Skip` for each of `prepared`, using any `cache`."""
        get_features = cache.get_features if cache else self.judge.compute_features
        return [
            result if isinstance(result, Skip) else self._build_preference(*result)
            for result in _extract_features(prepared, get_features)
        ]

    def _build_preference(self, prepared: PreparedQuery, features: list[Features]) -> Preference:
        scores = self.head.compute_scores(_stack_hidden_states(features)).tolist()
        ratings = [
            {
                "prompt": prompt.text,
                "logits": feature["log_probs"].tolist(),
                "label_mass": feature["log_probs"].exp().sum().item(),
                "score": score,
            }
            for prompt, feature, score in zip(prepared.prompts, features, scores, strict=True)
        ]
        head = {key: self.summary[key] for key in ("layer", "l2", "records", "has_signal")}
        return prepared.create_preference(
            self.judge, "fitted_head", compare_scores(scores), ratings=ratings, head=head
        )


def fill_cache(cache: FeatureCache, queries: Sequence[PreparedQuery | Skip]) -> None:
    """Compute the features of `queries` that `cache` lacks, with a progress bar."""
    with create_progress_bar(len(queries), "queries", title="Hidden states") as progress_bar:
        for batch in batched(queries, cache.judge.pairs_per_batch, strict=False):
            _extract_features(batch, cache.get_features)
            progress_bar.update(len(batch))


def fit_judge_head(
    cache: FeatureCache,
    prepared: Sequence[PreparedQuery | Skip],
    preferences: Sequence[Preference],
    seed: int = 0,
) -> FittedJudge:
    """Fit a head to `preferences`.

    Args:
        cache: Holds the judge, and keeps its hidden states.
        prepared: The query of each of `preferences`, with the pointwise prompt of each item.
        preferences: The known labels, which may be soft and may include ties.
        seed: Seeds the cross-validation folds.
    """
    used, hidden_states, skip_reasons = [], [], Counter[str]()
    results = _extract_features(prepared, cache.get_features)
    for preference, result in zip(preferences, results, strict=True):
        if isinstance(result, Skip):
            skip_reasons[result.reason] += 1
        else:
            used.append(preference)
            hidden_states.append(_stack_hidden_states(result[1]))
    clusters, comparisons = get_cluster_keys(used), [record.comparisons for record in used]
    head = fit_head(hidden_states, comparisons, clusters, seed)
    outcome_clusters = [
        cluster
        for cluster, labels in zip(clusters, comparisons, strict=True)
        for comparison in labels
        if comparison.p != TIE
    ]
    summary = {
        "records": len(used),
        "prompts": len(set(clusters)),
        "skip_reasons": dict(skip_reasons),
        "layer": cache.judge.feature_layers[head.layer_index],
        "l2": head.l2_coefficient,
        "has_signal": head.has_signal,
        **summarize_proportion("cross_validation_accuracy", head.outcomes, outcome_clusters),
    }
    return FittedJudge(cache.judge, head, summary)


def _extract_features(
    queries: Sequence[PreparedQuery | Skip], get_features: FeatureFunction
) -> list[tuple[PreparedQuery, list[Features]] | Skip]:
    prompts = [p for query in queries if isinstance(query, PreparedQuery) for p in query.prompts]
    # Equal prompts share one result, so identical items tie exactly.
    distinct_prompts = list(dict.fromkeys(prompts))
    by_prompt = dict(zip(distinct_prompts, get_features(distinct_prompts), strict=True))

    def collect_features(prepared: PreparedQuery) -> tuple[PreparedQuery, list[Features]] | Skip:
        features = [by_prompt[prompt] for prompt in prepared.prompts]
        is_finite = all(x.isfinite().all() for feature in features for x in feature.values())
        return (prepared, features) if is_finite else Skip(prepared.query, NOT_FINITE_REASON)

    return [query if isinstance(query, Skip) else collect_features(query) for query in queries]


def _stack_hidden_states(features: Sequence[Features]) -> Tensor:
    """-> [K, L, D]"""
    return torch.stack([feature["hidden_states"] for feature in features])
