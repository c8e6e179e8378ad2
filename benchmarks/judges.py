"""Measure a local judge's agreement with human labels, pointwise and with a fitted head.

    python benchmarks/judges.py DATA_DIRECTORY runs/judges --model MODEL --max-characters 500

A quarter of the prompts form the development split, for choosing settings. Only the other prompts
are reported. Heads are cross-fitted: the reported prompts are divided into five folds, and each
fold is labelled by a head whose labels are drawn from other prompts. Hidden states are cached in
the output directory, so an interrupted run resumes and a repeated one needs no forward pass.
"""

import json
import random
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Literal

import prepare_data
import tyro

from rlhf.judging.features import FeatureCache, convert_to_logits
from rlhf.judging.interface import JudgeLogits, JudgePrompt
from rlhf.judging.scoring import Skip
from rlhf.lm.judge.diagnostics import create_text_diagnostics
from rlhf.lm.judge.fitted import fit_judge
from rlhf.lm.judge.local import LocalJudge
from rlhf.lm.judge.pointwise import label_pointwise
from rlhf.lm.judge.prompts import Instructions
from rlhf.lm.judge.tasks import Task
from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.runtime.console import create_progress_bar
from rlhf_data import Preference
from rlhf_data.records import format_prompt
from rlhf_data.sources import read
from rlhf_data.splits import get_prompt_key, split_by_prompt

Dataset = Literal["pandalm", "hh-harmless", "summeval"]
TASKS: dict[Dataset, Task] = {
    "pandalm": "helpful_dialogue",
    "hh-harmless": "harmless_dialogue",
    "summeval": "summarization",
}
DEVELOPMENT_FRACTION, FOLD_COUNT, DRAW_COUNT = 0.25, 5, 3

type LabelledRecord = tuple[Preference | Skip, Preference]
"""The judge's result, and the human label."""


class CachedJudge(LocalJudge):
    """Scores labels through the feature cache, so that every method shares one forward pass."""

    def __init__(self, name: str, cache_directory: Path) -> None:
        super().__init__(name, exact=True)
        self.cache = FeatureCache(self, cache_directory, get_model_fingerprint(name))

    def score_labels(self, prompts: Sequence[JudgePrompt]) -> list[JudgeLogits]:
        return [convert_to_logits(f["log_probs"]) for f in self.cache.get_features(prompts)]


def load_records(directory: Path, dataset: Dataset, max_characters: int | None) -> list[Preference]:
    """Return unanimous, untied pairs, or SummEval's rankings, sorted by prompt."""
    rng = random.Random(0)
    if dataset == "summeval":
        records = list(prepare_data.read_summeval(directory, rng))
    elif dataset == "pandalm":
        records = prepare_data.select_unanimous_pairs(prepare_data.read_pandalm(directory), rng)
    else:
        records = prepare_data.select_unanimous_pairs(
            read(directory / dataset / "test.jsonl.gz"), rng
        )

    def is_within_limit(record: Preference) -> bool:
        texts = [format_prompt(record.query.prompt), *record.query.items]
        return max_characters is None or max(map(len, texts)) < max_characters

    return sorted(filter(is_within_limit, records), key=get_prompt_key)


def run_pointwise(
    judge: CachedJudge, instructions: Instructions, records: Sequence[Preference]
) -> list[LabelledRecord]:
    results = []
    with create_progress_bar(len(records), "records") as progress_bar:
        for batch in batched(records, judge.pairs_per_batch, strict=False):
            results += label_pointwise(judge, [record.query for record in batch], instructions)
            progress_bar.update(len(batch))
    return list(zip(results, records, strict=True))


def run_cross_fitting(
    judge: CachedJudge,
    instructions: Instructions,
    records: Sequence[Preference],
    label_pool: Sequence[Preference],
    label_count: int,
) -> dict[str, Any]:
    """Label each fold of `records` with heads fitted to `label_count` records of other prompts."""
    prompt_keys = sorted(set(map(get_prompt_key, records)))
    results: list[LabelledRecord] = []
    signals = []
    for seed in range(DRAW_COUNT * FOLD_COUNT):
        fold_keys = set(prompt_keys[seed % FOLD_COUNT :: FOLD_COUNT])
        fold = [record for record in records if get_prompt_key(record) in fold_keys]
        pool = [record for record in label_pool if get_prompt_key(record) not in fold_keys]
        labels = random.Random(seed).sample(pool, min(label_count, len(pool)))
        fitted = fit_judge(judge, judge.cache, instructions, labels, seed)
        judged = fitted.label_queries([record.query for record in fold], judge.cache)
        results += zip(judged, fold, strict=True)
        signals.append(fitted.fit.head.has_signal)
    heads = {"labels": len(labels), "heads": len(signals), "heads_with_signal": sum(signals)}
    return heads | summarize_results(results)


def summarize_results(results: Sequence[LabelledRecord]) -> dict[str, Any]:
    diagnostics = create_text_diagnostics()
    for judged, known in results:
        if isinstance(judged, Preference):
            diagnostics.add_judgement(judged)
            diagnostics.add_known_labels(judged, known, get_prompt_key(known))
    metrics = {name: x for name, x in diagnostics.compute_metrics().items() if x is not None}
    return metrics | {"skipped": sum(isinstance(judged, Skip) for judged, _ in results)}


def main(
    data_directory: Path,
    output_directory: Path,
    /,
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    dataset: Dataset = "pandalm",
    split: Literal["development", "test"] = "test",
    max_characters: int | None = None,
    label_counts: tuple[int, ...] = (100,),
) -> None:
    """Write the metrics of each method as JSON.

    Args:
        data_directory: Holds a directory for each data set.
        output_directory: Receives the results and the cached hidden states.
        model: The judge.
        dataset: The human labels to compare with.
        split: The prompts to report. The development split reads no other prompt.
        max_characters: Keep only records whose prompt and responses are each shorter than this.
        label_counts: The numbers of records to fit heads to.
    """
    all_records = load_records(data_directory, dataset, max_characters)
    test, development = split_by_prompt(all_records, DEVELOPMENT_FRACTION)
    records, label_pool = (test, all_records) if split == "test" else (development, development)
    judge = CachedJudge(model, output_directory / "features")
    instructions = Instructions.for_task(TASKS[dataset])
    report: dict[str, Any] = {
        "model": model,
        "max_characters": max_characters,
        "records": len(records),
        "prompts": len(set(map(get_prompt_key, records))),
        "pointwise": summarize_results(run_pointwise(judge, instructions, records)),
    }
    path = output_directory / f"judge-{Path(model).name}-{dataset}-{split}.json"
    for label_count in label_counts:
        metrics = run_cross_fitting(judge, instructions, records, label_pool, label_count)
        report[f"head_{label_count}"] = metrics
        path.write_text(json.dumps(report, indent=1) + "\n")
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    tyro.cli(main)
