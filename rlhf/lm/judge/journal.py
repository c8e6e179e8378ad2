"""The journal of a labelling run: one JSON line for each finished query, in input order."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from pathlib import Path

from rlhf.judging.scoring import Skip
from rlhf.runtime import distributed
from rlhf.runtime.console import create_progress_bar
from rlhf_data import Preference, Query
from rlhf_data.records import parse_comparisons

JOURNAL_FILE = ".journal.jsonl"

type LabelFunction = Callable[[Sequence[Query]], Sequence[Preference | Skip]]


def fill_journal(
    path: Path, queries: Sequence[Query], label_queries: LabelFunction, pairs_per_batch: int
) -> None:
    """Label the queries that a journal lacks, and append the results.

    Each process labels one batch at a time, and the main process writes all of them in order.

    Args:
        path: The journal, which is created if it is missing.
        queries: All queries of the run, including those already in the journal.
        label_queries: Returns one result for each query of a batch.
        pairs_per_batch: The approximate number of response pairs in a batch.
    """

    def label_batches(batches: Sequence[Sequence[Query]]) -> Iterator[str]:
        return (_serialize_result(result) for batch in batches for result in label_queries(batch))

    is_writer, world_size = distributed.is_main_process(), distributed.get_world_size()
    done_count = distributed.broadcast_object(_repair_journal(path) if is_writer else 0)
    with create_progress_bar(len(queries), "queries", done_count) as progress_bar:
        pending_batches = _iter_batches(queries[done_count:], pairs_per_batch)
        for batches in batched(pending_batches, world_size, strict=False):
            lines = distributed.distributed_map(label_batches, batches)
            if is_writer:
                with path.open("ab") as file:
                    file.write("".join(lines).encode())
                    file.flush()
                    os.fsync(file.fileno())
            progress_bar.update(len(lines))


def read_journal(path: Path, queries: Sequence[Query]) -> Iterator[Preference | Skip]:
    """Yield the result of each of `queries` from the complete journal at `path`."""
    with path.open("rb") as file:
        for query, entry in zip(queries, map(json.loads, file), strict=True):
            if "skip" in entry:
                yield Skip(query, entry["skip"])
            else:
                comparisons = parse_comparisons(entry["comparisons"])
                yield Preference(query, comparisons, entry["labeller"], entry["audit"])


def _iter_batches(queries: Sequence[Query], pairs_per_batch: int) -> Iterator[Sequence[Query]]:
    """Split `queries` into consecutive batches of about `pairs_per_batch` pairs."""
    start = pair_count = 0
    for stop, query in enumerate(queries, start=1):
        pair_count += len(query.items) * (len(query.items) - 1) // 2
        if pair_count >= pairs_per_batch or stop == len(queries):
            yield queries[start:stop]
            start, pair_count = stop, 0


def _serialize_result(result: Preference | Skip) -> str:
    if isinstance(result, Skip):
        return json.dumps({"skip": result.reason}) + "\n"
    entry = {"comparisons": result.comparisons, "labeller": result.labeller, "audit": result.audit}
    return json.dumps(entry) + "\n"


def _repair_journal(path: Path) -> int:
    """Remove the partial last line that a killed process may leave, and return the line count."""
    with path.open("a+b") as file:
        file.seek(0)
        line_sizes = [len(line) for line in file if line.endswith(b"\n")]
        file.truncate(sum(line_sizes))
    return len(line_sizes)
