"""Read public data sets, and write the preference files that experiments.py reads.

    python benchmarks/prepare_data.py DATA_DIRECTORY runs/experiments/data

judges.py imports the readers of the other data sets.
"""

import json
import random
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

import tyro

from rlhf_data import Preference, Query
from rlhf_data.export import write_records
from rlhf_data.records import format_prompt
from rlhf_data.sources import Columns, read, read_rows
from rlhf_data.splits import split_by_prompt

SUMMARIES_PER_ARTICLE = 3
HELD_OUT_FRACTION = 0.2


def read_qa_feedback(data: Path) -> Iterable[dict]:
    """Yield each question with its four answers, without its passages."""
    for row in json.loads((data / "qa-feedback" / "dev_feedback.json").read_bytes()):
        probabilities = ({1: 1.0, 2: 0.0, 0: 0.5}[code] for code in row["preference"])
        pairs = zip(combinations(range(4), 2), probabilities, strict=True)
        yield {
            "prompt": [{"role": "user", "content": row["question"]}],
            "responses": [row[f"prediction {n}"] for n in range(1, 5)],
            "comparisons": [[i, j, p] for (i, j), p in pairs],
        }


def read_pandalm(data: Path) -> Iterable[Preference]:
    columns = Columns(
        prompt_column="instruction",
        input_column="input",
        response_columns=("response1", "response2"),
        winner_columns=("annotator1", "annotator2", "annotator3"),
        first_wins=("1",),
        second_wins=("2",),
        tie_codes=("0",),
    )
    return read(data / "pandalm" / "testset-v1.json", columns)


def read_summeval(data: Path, rng: random.Random) -> Iterable[Preference]:
    """Yield three summaries of each article, ranked by the sum of the experts' mean ratings."""
    for article in json.loads((data / "summeval" / "summeval.json").read_bytes()).values():
        summaries = rng.sample(list(article["sys_summs"].values()), SUMMARIES_PER_ARTICLE)
        aspects = "coherence", "consistency", "fluency", "relevance"
        scores = [
            round(sum(summary["scores"][name] for name in aspects), 6) for summary in summaries
        ]
        yield Preference.ranking(
            Query(tuple(summary["sys_summ"] for summary in summaries), article["src"]), scores
        )


def select_unanimous_pairs(
    preferences: Iterable[Preference], rng: random.Random
) -> list[Preference]:
    """Return the unanimous, untied pairs, with rows and sides shuffled."""
    pairs = []
    for preference in preferences:
        (i, j, p), items = preference.comparisons[0], preference.query.items
        if p in (0, 1):
            i, j, p = rng.choice([(i, j, p), (j, i, 1 - p)])
            pairs.append(Preference.pair(Query((items[i], items[j]), preference.query.prompt), p))
    return rng.sample(pairs, len(pairs))


def count_characters(preference: Preference) -> int:
    return len(format_prompt(preference.query.prompt)) + sum(map(len, preference.query.items))


def main(data: Path, out: Path, /) -> None:
    write_records(out / "qa-feedback.jsonl", read_rows(read_qa_feedback(data)))
    write_records(out / "pandalm.jsonl", read_pandalm(data))
    pairs = list(read(data / "hh-harmless" / "test.jsonl.gz"))
    training, held_out = split_by_prompt(pairs, HELD_OUT_FRACTION)
    shorter_half = sorted(training, key=count_characters)[: len(training) // 2]
    write_records(out / "hh-shorter-half.jsonl", shorter_half)
    write_records(out / "hh-held-out.jsonl", held_out)


if __name__ == "__main__":
    tyro.cli(main)
