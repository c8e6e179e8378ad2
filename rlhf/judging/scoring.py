"""Running a judge on the prompts of several queries, for pairwise and pointwise labelling."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rlhf.judging.interface import JudgeFailure, JudgePrompt, LabelScorer
from rlhf_data import Comparison, Preference, Query

NOT_FINITE_REASON = "the judge's logits are not finite numbers"

type AuditEntry = dict[str, Any]
"""The `prompt`, `rationale`, `logits` and `label_mass` of one judge call."""
type PromptScorer = Callable[[Sequence[JudgePrompt]], Iterator[AuditEntry | JudgeFailure]]


@dataclass(frozen=True)
class Skip:
    """A query that received no label."""

    query: Query
    reason: str


@dataclass(frozen=True)
class PreparedQuery:
    """A query with the prompts that the judge reads for it."""

    query: Query
    prompts: Sequence[JudgePrompt]
    audit: Mapping[str, Any]
    """JSON values that describe how the prompts were built."""

    def create_preference(
        self, judge: LabelScorer, method: str, comparisons: Sequence[Comparison], **audit: Any
    ) -> Preference:
        """Return the labelled record.

        Args:
            judge: Its name is recorded as the labeller, after "ai:".
            method: The labelling method's name, for the audit record.
            comparisons: The labels, indexed by the query's item order.
            audit: Further JSON values for the audit record.
        """
        audit = {"method": method, **audit, **self.audit}
        return Preference(self.query, tuple(comparisons), f"ai:{judge.name}", audit)


def compute_softmax(first: float, second: float) -> tuple[float, float]:
    """Return the softmax of `first` and `second`, without overflow and with a sum of exactly 1."""
    larger = 1 / (1 + math.exp(-abs(first - second)))
    return (larger, 1 - larger) if first >= second else (1 - larger, larger)


def score_queries(
    score: PromptScorer,
    queries: Sequence[PreparedQuery | Skip],
    build_preference: Callable[[PreparedQuery, list[AuditEntry]], Preference],
) -> list[Preference | Skip]:
    """Score all prompts in one batch, and return one result for each query.

    Args:
        score: Runs the judge, as `score_prompts` does.
        queries: A `Skip` is passed through. A query with a failed prompt becomes one.
        build_preference: Combines a query's audit entries, in the order of its prompts.
    """
    prompts = [p for query in queries if isinstance(query, PreparedQuery) for p in query.prompts]
    outcomes = score(prompts)

    def collect_result(prepared: PreparedQuery) -> Preference | Skip:
        entries = []
        for outcome in list(islice(outcomes, len(prepared.prompts))):
            if isinstance(outcome, JudgeFailure):
                return Skip(prepared.query, outcome.reason)
            entries.append(outcome)
        return build_preference(prepared, entries)

    return [query if isinstance(query, Skip) else collect_result(query) for query in queries]


def score_prompts(
    judge: LabelScorer, prompts: Sequence[JudgePrompt]
) -> Iterator[AuditEntry | JudgeFailure]:
    """Yield the audit entry, with no rationale, or the failure of `judge` on each of `prompts`."""
    for prompt, output in zip(prompts, judge.score_labels(prompts), strict=True):
        if isinstance(output, JudgeFailure):
            yield output
        elif not all(map(math.isfinite, output.logits)):
            yield JudgeFailure(NOT_FINITE_REASON)
        else:
            yield {
                "prompt": prompt.text,
                "rationale": None,
                "logits": list(output.logits),
                "label_mass": output.label_mass,
            }
