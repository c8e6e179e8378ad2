"""A reward of linear Bradley-Terry heads on one frozen backbone.

A response's features are the mean of its tokens' last hidden states. In a model that was not
trained as a reward model, the last token's state alone says little about the whole response.

Shapes: C queries, K responses in a query, R responses in all, D features, M ensemble members.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlhf.judging.head import MIN_PROMPTS, fit_ensemble_members, fit_head
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.packing.microbatches import compute_in_microbatches
from rlhf.lm.rewards import RewardBatch
from rlhf.lm.rewards.models import ScalarHeadReward
from rlhf.reward.bradley_terry import Pairs, compute_correctness
from rlhf.reward.ensemble import sample_bootstrap_weights
from rlhf.reward.metrics import summarize_proportion
from rlhf_data import Answer, InputError, Query
from rlhf_data.records import TIE, get_responses
from rlhf_data.splits import get_prompt_key

MEMBER_COUNT = 8


class HeadEnsembleReward(ScalarHeadReward):
    """Scores with a head fitted to every label, and measures uncertainty with bootstrap heads.

    Args:
        name: The backbone, which must be a decoder.
        options: How the backbone renders its input.
        seed: Seeds the cross-validation folds and the bootstrap.
    """

    def __init__(self, name: str, options: RenderOptions, seed: int) -> None:
        super().__init__(name, False, options)
        if not self.model.runner:
            raise InputError(f"--reward-model must be a decoder with a linear head, not {name}")
        self._seed = seed
        self._heads = torch.zeros(1 + MEMBER_COUNT, self.model.model.score.in_features)
        """[1 + M, D]: the optimized head, then the members, from the last fit that had signal."""
        self._mean_score = 0.0
        """The optimized head's mean on the responses that it was fitted to."""
        self.has_signal = False
        """Whether the features predicted the labels significantly in the last fit."""
        self._labelled_features: dict[int, Tensor] = {}
        """[K, D] by query id."""

    @property
    def is_fitted(self) -> bool:
        return bool(self._heads.any())

    def score_batch(self, batch: RewardBatch) -> list[float]:
        return (self._compute_features(batch) @ self._heads[0] - self._mean_score).tolist()

    def compute_member_scores(self, queries: Sequence[Query]) -> Tensor:
        """Return each member's score of each response to `queries`: [C, K, M]."""
        return self._compute_query_features(queries) @ self._heads[1:].T

    def measure_accuracy(self, answers: Sequence[Answer]) -> dict[str, Any]:
        """Return the head's `accuracy` on the untied comparisons in `answers`, with an interval."""
        if not (answers and self.is_fitted):
            return summarize_proportion("accuracy", [])
        preferences = [answer.preference for answer in answers]
        scores = self._get_labelled_features(answers) @ self._heads[0]
        outcomes = compute_correctness(scores, Pairs.of([x.comparisons for x in preferences]))
        clusters = [get_prompt_key(x) for x in preferences for *_, p in x.comparisons if p != TIE]
        return summarize_proportion("accuracy", outcomes.tolist(), clusters)

    def fit_heads(self, answers: Sequence[Answer]) -> None:
        """Replace every head with a fit to `answers`, unless that fit has no signal."""
        self.has_signal = False
        clusters = [get_prompt_key(answer.preference) for answer in answers]
        if len(set(clusters)) < MIN_PROMPTS:
            return
        features = self._get_labelled_features(answers)
        states = list(features[:, :, None])
        comparisons = [answer.preference.comparisons for answer in answers]
        head = fit_head(states, comparisons, clusters, self._seed)
        if head.has_signal:
            counts = [
                sample_bootstrap_weights(x.query_id, MEMBER_COUNT, self._seed) for x in answers
            ]
            multiplicities = torch.from_numpy(np.stack(counts, axis=1)).float()
            members = fit_ensemble_members(states, comparisons, multiplicities, head)
            self._heads = torch.cat([head.weights[None], members]).float()
            self._mean_score, self.has_signal = (features @ self._heads[0]).mean().item(), True

    def save(self, directory: Path) -> None:
        """Export the backbone with the optimized head to `directory`, as a reward model."""
        self.model.set_heads(self._heads[0], torch.zeros_like(self._heads[0]))
        self.model.save(directory, self._mean_score)

    def state_dict(self) -> dict[str, Any]:
        return {"heads": self._heads, "mean_score": self._mean_score, "has_signal": self.has_signal}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the heads from `state`, a result of `state_dict`."""
        self._heads = state["heads"].cpu()
        self._mean_score, self.has_signal = state["mean_score"], state["has_signal"]

    def _get_labelled_features(self, answers: Sequence[Answer]) -> Tensor:
        """Return [answers, K, D]. The backbone reads each query once."""
        known = self._labelled_features
        if missing := {x.query_id: x.preference.query for x in answers if x.query_id not in known}:
            features = self._compute_query_features(list(missing.values()))
            known.update(zip(missing, features, strict=True))
        return torch.stack([known[answer.query_id] for answer in answers])

    def _compute_query_features(self, queries: Sequence[Query]) -> Tensor:
        prompts = [query.prompt for query in queries for _ in query.items]
        responses = [response for query in queries for response in get_responses(query)]
        features = self._compute_features(RewardBatch(prompts, responses))
        return features.unflatten(0, (len(queries), -1))

    def _compute_features(self, batch: RewardBatch) -> Tensor:
        groups = self._tokenize_groups(batch)
        return compute_in_microbatches(self.model.compute_pooled_states, groups)[:, 0].cpu()
