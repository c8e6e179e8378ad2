"""The `rlaif_label` job: label a data set with a judge, resumably."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from rlhf.judging.interface import Judge
from rlhf.lm.judge.config import LabelConfig
from rlhf.lm.judge.diagnostics import list_warnings
from rlhf.lm.judge.journal import JOURNAL_FILE, LabelFunction, fill_journal
from rlhf.lm.judge.outputs import get_query, write_outputs
from rlhf.lm.judge.pairwise import label
from rlhf.lm.judge.pointwise import label_pointwise
from rlhf.lm.judge.prompts import Instructions
from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.runs.directory import RunDirectory
from rlhf_data import Example, InputError, Preference
from rlhf_data.sources import Columns, Ledger, read

RUN_FEATURE_CACHE = ".features"
"""Keeps the hidden states of --fit-labels until the run finishes, unless --feature-cache is set."""


def label_data(config: LabelConfig, judge: Judge | None = None) -> dict[str, Any]:
    """Label `config.data`, write `labels.jsonl` in `config.out`, and return the summary.

    Args:
        config: The flags of `rlaif_label`.
        judge: Replaces `config.model`. A resumed run identifies it by its name.
    """
    run = RunDirectory(config)
    config = run.config
    if finished_summary := run.load_summary():
        return finished_summary
    ledger = Ledger()
    rows = list(islice(read(config.data, config.columns, ledger), config.limit))
    print(f"{config.data}: {ledger.summary()}")
    records = [row for row in rows if not isinstance(row, Example)]
    if not records:
        raise InputError(f"{config.data} has no responses to compare: run `rlhf sample` first")
    queries, instructions = list(map(get_query, records)), config.create_instructions()
    fit_records, fit_counts = _read_fit_labels(config.fit_labels, config.columns)
    is_identified_by_name = bool(judge or config.url)
    judge = judge or config.create_judge(run.start_date)
    with run:
        run.check_input_fingerprints(
            data=queries,
            judge=judge.name if is_identified_by_name else get_model_fingerprint(config.model),
            rubric=instructions,
            **({"--fit-labels source": fit_records} if fit_records else {}),
        )
        label_queries, head = _create_label_function(config, judge, instructions, fit_records)
        fill_journal(config.out / JOURNAL_FILE, queries, label_queries, judge.pairs_per_batch)
        if not run.is_writer:
            return run.finish()

        summary = write_outputs(config, records, fit_records, instructions.examples)
        if unpaired_count := len(rows) - len(records):
            summary["skipped"] += unpaired_count
            summary["skip_reasons"]["no responses to compare"] = unpaired_count
        if head:
            summary["has_signal"] = head["has_signal"]
            summary["head"] = head | {"data": fit_counts}
        for warning in list_warnings(summary, config.calibrate):
            print(warning)
        summary = run.finish(**summary, data=ledger.get_counts())
        (config.out / JOURNAL_FILE).unlink()
        shutil.rmtree(config.out / RUN_FEATURE_CACHE, ignore_errors=True)
        return summary


def _read_fit_labels(
    source: str | None, columns: Columns
) -> tuple[list[Preference], dict[str, Any]]:
    """Read `source` with the column flags of --data, or without them if they do not describe it."""
    if not source:
        return [], {}
    try:
        return _read_preferences(source, columns)
    except InputError:
        if columns != Columns():
            with suppress(InputError):
                return _read_preferences(source, Columns())
        raise


def _read_preferences(source: str, columns: Columns) -> tuple[list[Preference], dict[str, Any]]:
    ledger = Ledger()
    records = list(read(source, columns, ledger))
    preferences = [record for record in records if isinstance(record, Preference)]
    if not preferences:
        raise InputError(f"--fit-labels needs labelled rows, and {source} has none")
    print(f"{source}: {ledger.summary()}")
    if unlabelled_count := len(records) - len(preferences):
        print(f"  {unlabelled_count:,} have no label, and are not used for fitting")
    return preferences, ledger.get_counts() | {"unlabelled": unlabelled_count}


def _create_label_function(
    config: LabelConfig, judge: Judge, instructions: Instructions, fit_records: Sequence[Preference]
) -> tuple[LabelFunction, dict[str, Any] | None]:
    """Return the function that labels a batch, and the summary of its fitted head, if any."""
    if not fit_records:
        label_function = label if config.mode == "pairwise" else label_pointwise
        return partial(label_function, judge, instructions=instructions), None
    # Deferred, because they import torch.
    from rlhf.judging.features import FeatureCache, FeatureJudge
    from rlhf.lm.judge.fitted import fit_judge

    if not isinstance(judge, FeatureJudge):
        raise InputError(f"--fit-labels needs hidden states, and {judge.name} is not a local model")
    cache_directory = config.feature_cache or config.out / RUN_FEATURE_CACHE
    cache = FeatureCache(judge, cache_directory, get_model_fingerprint(judge.name))
    fitted = fit_judge(judge, cache, instructions, fit_records, config.seed)
    label_queries = partial(fitted.label_queries, cache=cache if config.feature_cache else None)
    return label_queries, fitted.fit.summary
