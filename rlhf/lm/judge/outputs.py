"""Turning a complete journal into a run's output files and summary."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rlhf.judging.calibration import Calibration, estimate_calibration, scale_labels
from rlhf.judging.scoring import Skip
from rlhf.lm.judge.config import LabelConfig
from rlhf.lm.judge.diagnostics import create_text_diagnostics
from rlhf.lm.judge.journal import JOURNAL_FILE, read_journal
from rlhf.lm.judge.prompts import format_responses
from rlhf_data import InputError, Preference, Query, Store
from rlhf_data.export import write_records
from rlhf_data.records import TIE
from rlhf_data.splits import get_cluster_keys

LABELS_FILE, SKIPPED_FILE, REVIEW_STORE = "labels.jsonl", "skipped.jsonl", "review"


def write_outputs(
    config: LabelConfig,
    records: Sequence[Preference | Query],
    fit_records: Sequence[Preference],
    examples: Sequence[Preference],
) -> dict[str, Any]:
    """Write the labels, the skipped queries and any review store, and return their metrics.

    Args:
        config: The run's config. The journal in `config.out` must be complete.
        records: The input, in the journal's order. Its labels measure agreement.
        fit_records: The labels that a head was fitted to. Their prompts do not count in agreement.
        examples: The few-shot examples, whose prompts do not count either.
    """
    queries, journal_path = list(map(get_query, records)), config.out / JOURNAL_FILE
    clusters = get_cluster_keys([*records, *fit_records, *examples])
    training_clusters = set(clusters[len(records) :])
    if all(isinstance(result, Skip) for result in read_journal(journal_path, queries)):
        reason = _count_reasons(read_journal(journal_path, queries)).most_common(1)[0][0]
        journal_path.unlink()  # So that --resume retries every query.
        raise InputError(f"no query received a label: {reason}")
    known_labels = {
        index: (record, clusters[index])
        for index, record in enumerate(records)
        if isinstance(record, Preference) and clusters[index] not in training_clusters
    }
    calibration = Calibration()
    if config.mode == "pairwise" and not fit_records:
        is_above_chance = _is_above_chance(read_journal(journal_path, queries), known_labels)
        labels = (r for r in read_journal(journal_path, queries) if isinstance(r, Preference))
        calibration = estimate_calibration(labels, assume_signal=is_above_chance)
    diagnostics, counts = create_text_diagnostics(), Counter[str]()
    skips: list[Skip] = []
    certainties: list[tuple[float, int]] = []  # With the index of the query.

    def iter_labels() -> Iterator[Preference]:
        for index, result in enumerate(read_journal(journal_path, queries)):
            if isinstance(result, Skip):
                skips.append(result)
                continue
            if config.calibrate and calibration.has_signal is not None:
                result = scale_labels(result, calibration.scale)
            diagnostics.add_judgement(result)
            counts["contexts_cut"] += result.audit["context_cut"]
            if clusters[index] in training_clusters:
                counts["excluded_from_agreement"] += 1
                result = replace(result, audit={**result.audit, "prompt_used_for_fitting": True})
            elif len(set(format_responses(result.query))) > 1:
                certainties.append((_compute_certainty(result), index))
            if index in known_labels:
                diagnostics.add_known_labels(result, *known_labels[index])
            yield result

    label_count = write_records(config.out / LABELS_FILE, iter_labels())
    if skips:
        write_records(config.out / SKIPPED_FILE, (skip.query for skip in skips))
    if config.review:
        uncertain = [queries[index] for _, index in heapq.nsmallest(config.review, certainties)]
        _create_review_store(config.out / REVIEW_STORE, uncertain, fit_records)
    responses = (text for query in queries for text in format_responses(query))
    return {
        "labelled": label_count,
        "skipped": len(skips),
        "skip_reasons": dict(_count_reasons(skips)),
        "contexts_cut": counts["contexts_cut"],
        "empty_responses": sum(not text.strip() for text in responses),
        "excluded_from_agreement": counts["excluded_from_agreement"],
        "has_signal": calibration.has_signal,
        "order_consistency": calibration.order_consistency,
        **diagnostics.compute_metrics(),
    }


def get_query(record: Preference | Query) -> Query:
    """Return the query of `record`, or `record` itself if it is a query."""
    return record.query if isinstance(record, Preference) else record


def _is_above_chance(
    results: Iterable[Preference | Skip], known_labels: dict[int, tuple[Preference, bytes]]
) -> bool:
    """Return whether the interval of agreement with `known_labels`, by index, is above 0.5."""
    diagnostics = create_text_diagnostics()
    for index, result in enumerate(results):
        if isinstance(result, Preference) and index in known_labels:
            diagnostics.add_known_labels(result, *known_labels[index])
    interval = diagnostics.compute_metrics().get("agreement_interval")
    return bool(interval and interval[0] > TIE)


def _count_reasons(results: Iterable[Preference | Skip]) -> Counter[str]:
    return Counter(result.reason for result in results if isinstance(result, Skip))


def _compute_certainty(preference: Preference) -> float:
    return fmean(abs(p - TIE) for _, _, p in preference.comparisons)


def _create_review_store(
    directory: Path, queries: Sequence[Query], fit_records: Sequence[Preference]
) -> None:
    """Queue `queries` beside `fit_records`, so that the store can be the next --fit-labels."""
    store = Store.create(directory, {"kind": "text"})
    # A resumed run may find that an interrupted one has already done either step.
    if not store.get_counts()["queries"]:
        store.add(fit_records)
    if store.get_counts()["queries"] == len(fit_records):
        store.ask(queries)
    print(f"To label the {len(queries):,} least certain queries, run: rlhf label {directory}")
