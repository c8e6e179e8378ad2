"""A `ClipJudge` as a run's labeller, and the summary of its labels.

The judge receives only the store and the clips' ids. After it has answered, the clips' true returns
are added to the audit record, for the summary's `agreement`.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from rlhf.judging.calibration import estimate_calibration
from rlhf.judging.diagnostics import JudgeDiagnostics
from rlhf.judging.scoring import Skip
from rlhf_control.judge.clip_judge import ClipJudge
from rlhf_control.queries.labellers import ClipQuery, get_true_rewards
from rlhf_data import Preference, Query, Store
from rlhf_data.splits import get_cluster_keys

SIGNAL_TEST_LABEL_COUNT = 50
"""Pairwise labels are tested for signal once during the run, when there are this many."""
NO_SIGNAL_WARNING = (
    "The judge shows no signal: its two orders agree no more than chance, so the policy may learn "
    "nothing. Use --fit-labels or a stronger judge."
)
NO_HEAD_SIGNAL_WARNING = (
    "The judge shows no signal: its hidden states do not predict --fit-labels better than "
    "chance, so its labels are near 0.5. Use more labels, larger images or a stronger judge."
)
LENGTH_METRICS = "picks_longer", "longer_baseline", "agreement_where_shorter_wins"


class JudgeLabeller:
    """Answers at once, and stores each batch of answers before it starts the next.

    Args:
        judge: Labels the clips.
        audit: Values to record with each label.
    """

    is_interactive = False

    def __init__(self, judge: ClipJudge, audit: dict[str, Any]) -> None:
        self.judge, self.audit = judge, audit
        self._reported_reasons: set[str] = set()
        self._is_signal_test_due = judge.prompts.options.is_pairwise

    def accept_answers(self, store: Store) -> AbstractContextManager[object]:
        """Fit the head, if there is one, before training starts."""
        if self.judge.fit_labels:
            head = self.judge.fit_head(store).summary
            if (accuracy := head["cross_validation_accuracy"]) is not None:
                print(f"The judge's head has a cross-validation accuracy of {accuracy:.2f}.")
            if not head["has_signal"]:
                print(NO_HEAD_SIGNAL_WARNING)
        return nullcontext()

    def submit_queries(self, store: Store, queries: Sequence[Query]) -> list[int]:
        for batch in batched(queries, self.judge.model.pairs_per_batch, strict=False):
            results = self.judge.label_clips(store, [Query(query.items) for query in batch])
            store.add(list(map(self._create_answer, batch, results, strict=True)), self.judge.name)
        if self._is_signal_test_due and store.get_counts()["labels"] >= SIGNAL_TEST_LABEL_COUNT:
            self._is_signal_test_due = False
            if estimate_calibration(_read_labels(store, self.judge)).has_signal is False:
                print(NO_SIGNAL_WARNING)
        return []

    def wait_for_answers(self, store: Store) -> None:
        """Return at once: this labeller leaves no query pending."""

    def _create_answer(self, query: Query, result: Preference | Skip) -> Preference | Query:
        assert isinstance(query, ClipQuery)
        if isinstance(result, Skip):
            if result.reason not in self._reported_reasons:
                self._reported_reasons.add(result.reason)
                print(f"The judge skipped a query: {result.reason}")
            return result.query
        audit = {**result.audit, "step": query.step, **self.audit}
        true_returns = get_true_rewards(query.buffer, query.clip_indices).sum(axis=1)
        if np.isfinite(true_returns).all():
            audit["true_returns"] = true_returns.tolist()
        return replace(result, audit=audit)


def summarize_judge(store: Store, judge: ClipJudge) -> dict[str, Any]:
    """Return the summary keys for the labels of `judge` in `store`, and warn of no signal."""
    labels, diagnostics = _read_labels(store, judge), JudgeDiagnostics()
    for label, cluster in zip(labels, get_cluster_keys(labels), strict=True):
        diagnostics.add_judgement(label)
        if true_returns := label.audit.get("true_returns"):
            known = Preference.ranking(label.query, true_returns)
            diagnostics.add_known_labels(label, known, cluster)
    metrics = {
        name: value
        for name, value in diagnostics.compute_metrics().items()
        if value is not None and not name.startswith(LENGTH_METRICS)
    }
    metrics |= {"skipped": store.get_counts()["skips"], "has_signal": None}
    if judge.fitted:
        head = judge.fitted.summary
        metrics |= {"has_signal": head["has_signal"], "head": head}
    elif judge.prompts.options.is_pairwise:
        calibration = estimate_calibration(labels)
        metrics["has_signal"] = calibration.has_signal
        metrics["order_consistency"] = calibration.order_consistency
    if metrics["has_signal"] is False:
        print(NO_HEAD_SIGNAL_WARNING if judge.fitted else NO_SIGNAL_WARNING)
        return {"judge": metrics, "no_signal": True}
    return {"judge": metrics}


def _read_labels(store: Store, judge: ClipJudge) -> list[Preference]:
    """Return the labels in `store` that `judge` gave with its present settings."""
    fingerprint = judge.compute_fingerprint()
    labels = (answer.preference for answer in store.answers())
    return [label for label in labels if label.audit.get("source_hash") == fingerprint]
