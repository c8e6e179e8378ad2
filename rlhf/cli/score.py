"""`rlhf score`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched, islice
from pathlib import Path
from statistics import fmean
from typing import Any

from rlhf.lm.config import RenderConfig
from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.messages import exclude_history_from_loss
from rlhf.lm.data.provenance import find_trained_records
from rlhf.lm.data.rows import Row, RowReader, map_usable_rows
from rlhf.reward.metrics import summarize_proportion
from rlhf.runs.config import PositiveInt, validate_config
from rlhf.runtime.console import create_progress_bar, print_metrics
from rlhf_data import Example, InputError, Preference, Query, Record
from rlhf_data.export import serialize_record
from rlhf_data.files import atomic_write
from rlhf_data.records import get_prompt, get_responses
from rlhf_data.sources import Columns, check_output_path
from rlhf_data.splits import get_cluster_keys

RECORD_BATCH_SIZE = 32

type ScoredRecord = tuple[Record, list[float]]


@dataclass(frozen=True, kw_only=True)
class Arguments(RenderConfig):
    """Score the responses of a source, and measure accuracy on its labels."""

    model: str
    """A reward model, a run directory, a classifier, FILE.py:FUNCTION or judge:MODEL."""
    data: str
    """Any source with responses."""
    out: Path | None = None
    """A new file for the records, each with `scores` in its `audit`."""
    best_of: PositiveInt | None = None
    """Keep only the best of each record's first N responses."""
    rank: bool = False
    """Write each record as a ranking by its scores, for lm_dpo. Any earlier label is replaced."""
    reward_label: str | None = None
    """For a classifier, the label whose log-odds are the score. Of two, by default the second."""
    fast: bool = False
    """Use bfloat16 where the hardware has it. Scores then differ in about their third digit."""
    columns: Columns = field(default_factory=Columns)


def main(arguments: Arguments) -> None:
    """Print the reward metrics of `arguments.data`, and write the scores to any `arguments.out`."""
    arguments = validate_config(arguments)
    if arguments.out and arguments.out.exists():
        raise InputError(f"{arguments.out} exists: choose another --out")
    if arguments.out:
        check_output_path(arguments.data, arguments.out)
    if arguments.rank and (arguments.best_of or not arguments.out):
        raise InputError("--rank needs --out, and cannot be combined with --best-of")

    def check_row(row: Row) -> Row:
        if len(get_responses(row.record)) < 1 + arguments.rank:
            raise UnusableRowError("it has too few responses")
        return row

    reader = RowReader(arguments.columns)
    rows = reader.read_records([arguments.data])
    usable_rows = map_usable_rows(check_row, rows)
    scored = _score_rows(usable_rows, arguments) if usable_rows else []
    reader.report_counts(len(scored))
    metrics: dict[str, Any] = {
        "records": len(scored),
        "without_responses": len(rows) - len(usable_rows),
        "mean_score": fmean(score for _, scores in scored for score in scores),
    }
    metrics |= _measure_accuracy(scored, arguments.model)
    if count := arguments.best_of:
        metrics[f"mean_best_of_{count}"] = fmean(max(scores[:count]) for _, scores in scored)
    print_metrics(metrics)
    if arguments.out:
        with atomic_write(arguments.out) as path, path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(_serialize_line(*row, arguments)) + "\n" for row in scored)


def _score_rows(rows: Sequence[Row], arguments: Arguments) -> list[ScoredRecord]:
    from rlhf.lm.rewards import compute_rewards, load_reward

    options = arguments.get_render_options()
    reward = load_reward(
        arguments.model, arguments.reward_label, exact=not arguments.fast, options=options
    )

    def score_batch(batch: Sequence[Row]) -> list[ScoredRecord]:
        turns = [get_responses(row.record) for row in batch]
        pairs = [(row.prompt, turn) for row, xs in zip(batch, turns, strict=True) for turn in xs]
        scores = iter(compute_rewards(reward, *zip(*pairs, strict=True)))
        return [
            (x.record, list(islice(scores, len(xs)))) for x, xs in zip(batch, turns, strict=True)
        ]

    scored = []
    with create_progress_bar(len(rows), "records") as progress_bar:
        for batch in batched(rows, RECORD_BATCH_SIZE, strict=False):
            try:
                scored += score_batch(batch)
            except UnusableRowError:
                scored += map_usable_rows(lambda row: score_batch([row])[0], batch)
            progress_bar.update(len(batch))
    for name, count in reward.truncation_counts.items():
        print(f"For the model, {count:,} {name} were truncated.")
    return scored


def _measure_accuracy(scored: Sequence[ScoredRecord], model: str) -> dict[str, Any]:
    """Return `accuracy`, and apart from it `trained_on_accuracy` for prompts that `model` saw."""
    import torch

    from rlhf.reward.bradley_terry import Pairs, compute_correctness

    records = [record for record, _ in scored]
    is_trained = find_trained_records(records, [model])
    if is_trained is None:
        is_trained = [False] * len(records)
        if Path(model).is_dir() and any(isinstance(record, Preference) for record in records):
            print(f"{model} has no record of its training prompts, which `accuracy` may include.")
    outcomes: dict[str, list[tuple[float, bytes]]] = {"": [], "trained_on_": []}
    for (record, scores), cluster, trained in zip(
        scored, get_cluster_keys(records), is_trained, strict=True
    ):
        if isinstance(record, Preference):
            correctness = compute_correctness(
                torch.tensor([scores]), Pairs.of([record.comparisons])
            )
            outcomes["trained_on_" * trained] += [(x, cluster) for x in correctness.tolist()]
    metrics: dict[str, Any] = {}
    for prefix, pairs in outcomes.items():
        if pairs:
            metrics |= summarize_proportion(f"{prefix}accuracy", *zip(*pairs, strict=True))
            metrics[f"{prefix}comparisons"] = len(pairs)
    return metrics


def _serialize_line(record: Record, scores: list[float], arguments: Arguments) -> dict[str, Any]:
    prompt, responses = get_prompt(record), get_responses(record)
    if arguments.best_of:
        best = scores.index(max(scores[: arguments.best_of]))
        record, scores = (
            Example(exclude_history_from_loss(prompt), *responses[best]),
            [scores[best]],
        )
    elif arguments.rank:
        record = Preference.ranking(Query.from_responses(prompt, responses), scores, "reward-model")
    line = serialize_record(record)
    return line | {"audit": line.get("audit", {}) | {"scores": scores}}
