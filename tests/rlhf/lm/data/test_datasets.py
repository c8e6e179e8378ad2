from collections import Counter

import pytest

from rlhf.lm.data.datasets import tokenize_demonstrations, tokenize_preferences, tokenize_prompts
from rlhf.lm.data.prompt_tokenizer import PromptTokenizer
from rlhf.lm.data.rows import Row, RowReader
from rlhf_data import Example, Preference, Query
from rlhf_data.sources import Columns, Ledger

QUESTION = {"role": "user", "content": "Full?"}


def create_rows(records):
    ledger = Ledger()
    return [Row(record, ledger, number) for number, record in enumerate(records, 1)], ledger


@pytest.mark.parametrize("template", ["gemma3", "mistral"])
def test_row_that_the_template_rejects_is_set_aside_and_named(load_trl_template, template, capsys):
    sides = {"chosen": "Yes.", "rejected": "Eh"}
    source = [{"prompt": prompt} | sides for prompt in ([QUESTION], [QUESTION] * 2, "Empty?")]
    reader, tokenizer = RowReader(Columns()), load_trl_template(template)
    rows = reader.read_records([source])
    elements = tokenize_preferences(rows, tokenizer.tokenize_for_policy, Counter())
    assert len(elements) == reader.report_counts(len(elements))["used"] == 2
    assert "alternate" in (printed := capsys.readouterr().out) and "row 2" in printed


def test_tokenize_preferences_merges_rows_and_counts_identical_responses(tiny_model_path):
    tokenizer, counts = PromptTokenizer.load(tiny_model_path("gpt2")), Counter()
    rows, ledger = create_rows(
        [
            Preference.pair(Query(("a", "b"), "p"), 1),
            Preference.pair(Query(("same", "same"), "q"), 1),
            Preference.ranking(Query(("c", "c", "a"), "p"), [2, 1, 0]),
            Example("p", "a"),
        ]
    )
    (element,) = tokenize_preferences(rows, tokenizer.tokenize_for_scoring, counts)
    assert len(element.comparisons) == 3 and counts == {"comparisons of identical responses": 1}
    assert sorted(ledger.skipped_rows.values()) == [[2], [4]]


def test_tokenize_demonstrations_imitates_examples_and_winners_but_not_ties(tiny_model_path):
    tokenizer, query = (
        PromptTokenizer.load(tiny_model_path("gpt2")),
        Query(("worse", "better"), "p"),
    )
    rows, ledger = create_rows(
        [
            Example("p", "shown"),
            Example("p"),
            Preference.pair(query, 0),
            Preference.pair(query, 0.5),
        ]
    )
    targets = [group.responses[0] for (group,) in tokenize_demonstrations(rows, tokenizer)]
    assert tokenizer.tokenizer.batch_decode(targets) == ["shown</s>", "better</s>"]
    assert list(ledger.skipped_rows.values()) == [[2, 4]]


def test_tokenize_prompts_keeps_each_prompt_once_and_leaves_room(tiny_model_path):
    tokenizer = PromptTokenizer.load(tiny_model_path("gpt2"))
    rows, ledger = create_rows(map(Example, ["a", "x" * 500, "a", "b", "c"]))
    assert [x.prompt for x in tokenize_prompts(rows, tokenizer, 100, limit=2)] == ["a", "b"]
    assert list(ledger.skipped_rows.values()) == [[2]]


def test_tokenize_demonstrations_skips_a_winner_that_loses_elsewhere(tiny_model_path):
    tokenizer = PromptTokenizer.load(tiny_model_path("gpt2"))
    pairs = [("best", "mid"), ("mid", "poor"), ("other", "poor")]
    rows, ledger = create_rows(Preference.pair(Query(pair, "p"), 1) for pair in pairs)
    targets = [group.responses[0] for (group,) in tokenize_demonstrations(rows, tokenizer)]
    assert tokenizer.tokenizer.batch_decode(targets) == ["best</s>", "other</s>"]
    assert list(ledger.skipped_rows.values()) == [[2]]
