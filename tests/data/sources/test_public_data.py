"""Public data sets load with their published counts. Skipped where they are not available."""

import json
from itertools import combinations
from pathlib import Path

import pytest

from rlhf_data.sources import Columns, Ledger, read, read_rows

DATA = Path(__file__).parents[4] / "shared" / "data"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA.is_dir(), reason=f"no public data in {DATA}"),
]

PANDALM = {
    "prompt_column": "instruction",
    "input_column": "input",
    "response_columns": ("response1", "response2"),
    "first_wins": ("1",),
    "second_wins": ("2",),
}


def load_json(name):
    return json.loads((DATA / name).read_bytes())


@pytest.mark.parametrize(
    ("source", "row_count", "used_count"),
    [
        ("hh-harmless", 2312, 2307),
        ("sharegpt", 300, 300),
        ("openai-dpo", 284, 284),
        ("imdb:train", 1707, 1707),
        ("imdb:dev", 245, 245),
        *(
            (f"tldr/openai_summarize_comparisons.zip:{split}", 50, 50)
            for split in ("train", "test", "valid1", "valid2")
        ),
    ],
)
def test_known_schemas_have_their_published_row_counts(source, row_count, used_count):
    ledger = Ledger()
    assert (len(list(read(DATA / source, ledger=ledger))), ledger.row_count) == (
        used_count,
        row_count,
    )


def test_pandalm_votes_have_their_published_counts():
    votes, ledger = ("annotator1", "annotator2", "annotator3"), Ledger()
    columns = Columns(**PANDALM, winner_columns=votes, tie_codes=("0",))
    records = list(read(DATA / "pandalm/testset-v1.json", columns, ledger))
    assert (
        ledger.get_counts().items()
        >= {
            "read": 999,
            "used": 993,
            "set_aside": {"a response is not text": 6},
        }.items()
    )
    assert len({record.query.prompt for record in records}) == 170


def test_pandalm_model_verdicts_are_all_accounted_for():
    pairs = zip(
        load_json("pandalm/testset-v1.json"),
        load_json("pandalm/gpt-3.5-turbo-testset-v1.json"),
        strict=True,
    )
    codes, ledger = {"tie_codes": ("tie",), "skip_codes": ("garbage",)}, Ledger()
    columns = Columns(**PANDALM, winner_columns=("gpt_result",), **codes)
    records = list(read_rows((pair | verdict for pair, verdict in pairs), columns, ledger))
    assert (ledger.row_count, ledger.used_row_count) == (999, len(records))


def test_qa_feedback_has_its_published_tie_count():
    pairs, code_probabilities = list(combinations(range(4), 2)), {1: 1.0, 2: 0.0, 0: 0.5}
    rows = (
        {
            "prompt": row["question"],
            "responses": [row[f"prediction {n}"] for n in (1, 2, 3, 4)],
            "comparisons": [
                [i, j, code_probabilities[c]]
                for (i, j), c in zip(pairs, row["preference"], strict=True)
            ],
        }
        for row in load_json("qa-feedback/dev_feedback.json")
    )
    probabilities = [p for record in read_rows(rows) for _, _, p in record.comparisons]
    assert (len(probabilities), probabilities.count(0.5)) == (3000, 384)


def test_summeval_has_16_summaries_for_each_article():
    articles = load_json("summeval/summeval.json").values()
    rows = ({"prompt": a["src"], "all": list(a["sys_summs"].values())} for a in articles)
    columns = Columns(
        response_columns=("all.sys_summ",),
        score_columns=("all.scores.relevance",),
        best_score="highest",
    )
    assert [len(record.query.items) for record in read_rows(rows, columns)] == [16] * 100
