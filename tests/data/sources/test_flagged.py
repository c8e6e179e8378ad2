"""Tables that column flags describe."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import create_assistant_turn, create_user_turn

from rlhf_data import Example, InputError, Query
from rlhf_data.sources import Columns, Ledger, read_rows

PAIR_FLAGS = {"prompt_column": "Q", "response_columns": ("a", "b")}
CODE_FLAGS = {
    "first_wins": ("A", "1"),
    "second_wins": ("B",),
    "tie_codes": ("=",),
    "skip_codes": ("?",),
}


def read_table(header, *rows, ledger=None, **flags):
    cells = [dict(zip(header.split(), row, strict=True)) for row in rows]
    return list(read_rows(cells, Columns(**flags), ledger))


def list_probabilities(records):
    return [[p for _, _, p in record.comparisons] for record in records]


def test_winner_codes_ignore_case_spaces_and_a_trailing_zero():
    rows, ledger = [("q", "x", "y", won) for won in (" a", "B", "=", "?", 1.0, None)], Ledger()
    records = read_table(
        "q a b w", *rows, ledger=ledger, **PAIR_FLAGS, **CODE_FLAGS, winner_columns=("w",)
    )
    assert list_probabilities(records) == [[1], [0], [0.5], [1]]
    assert ledger.skipped_rows == {"there is no label": [4, 6]}


def test_winner_columns_are_averaged_into_a_soft_label():
    row = ("q", "x", "y", "A", ["=", "?"])
    (record,) = read_table("q a b v w", row, **PAIR_FLAGS, **CODE_FLAGS, winner_columns=("v", "w"))
    assert (list_probabilities([record]), record.audit) == ([[0.75]], {"votes": [1, 0.5]})


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=8))
def test_merge_votes_is_independent_of_response_order(votes):
    rows = [("q", *("yx" if swap else "xy"), "AB"[swap == x_won]) for swap, x_won in votes]
    (record,) = read_table(
        "q a b w", *rows, **PAIR_FLAGS, **CODE_FLAGS, winner_columns=("w",), merge_votes=True
    )
    ((i, _, p),) = record.comparisons
    fraction = sum(x_won for _, x_won in votes) / len(votes)
    assert (p if record.query.items[i] == "x" else 1 - p) == pytest.approx(fraction)


@pytest.mark.parametrize("value", [0.125, "0.125", " 0,125", "12,5 %", "1.25e-1"])
def test_probability_column_accepts_common_number_formats(value):
    records = read_table("q a b p", ("q", "x", "y", value), **PAIR_FLAGS, probability_column="p")
    assert list_probabilities(records) == [[0.125]]


@pytest.mark.parametrize(
    ("value", "message"),
    [("1,234", "write 1.234 or 1234"), (75, "from 0 to 1"), ("most", "not a number")],
)
def test_probability_column_rejects_ambiguous_or_invalid_numbers(value, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        read_table("q a b p", ("q", "x", "y", value), **PAIR_FLAGS, probability_column="p")


@pytest.mark.parametrize(("best", "expected"), [("highest", [0, 0.5, 1]), ("lowest", [1, 0.5, 0])])
def test_score_columns_rank_wide_nested_and_long_tables_equally(best, expected):
    def rank_rows(header, responses, scores, *rows):
        names = {"response_columns": responses, "score_columns": scores}
        return list_probabilities(
            read_table(header, *rows, prompt_column="q", best_score=best, **names)
        )

    wide = ("q", "x", "y", "z", None, 9, "10", 9, None)
    nested = ("q", [{"t": "x", "s": 9}, {"t": "y", "s": 10}, {"t": "z", "s": 9}])
    long = [("q", "x", 9), ("q", "y", 10), ("q", "z", 9)]
    assert rank_rows("q a b c d r s t u", tuple("abcd"), tuple("rstu"), wide) == [expected]
    assert rank_rows("q all", ("all.t",), ("all.s",), nested) == [expected]
    assert rank_rows("q a s", ("a",), ("s",), *long) == [expected]


RATING_FLAGS = {
    "prompt_column": "q",
    "response_columns": ("a",),
    "score_columns": ("s",),
    "best_score": "highest",
}


def test_rater_column_separates_rankings():
    rows = [("q", "x", 1, "Ann"), ("q", "x", 9, "Bo"), ("q", "y", 2, "Ann"), ("q", "y", 8, "Bo")]
    rows += [("q", "x", 5, None), ("q", "y", 6, None)]
    records = read_table("q a s who", *rows, **RATING_FLAGS, rater_column="who")
    assert ([record.labeller for record in records], list_probabilities(records)) == (
        ["Ann", "Bo"],
        [[0], [1]],
    )


def test_rating_group_has_a_response_limit():
    with pytest.raises(InputError, match=r"row 257: .*limit of 256"):
        read_table("q a s", *[("q", str(index), index) for index in range(300)], **RATING_FLAGS)


def test_flags_without_labels_give_queries_and_examples():
    row = ("q", "x", "y")
    assert read_table("q a b", row, **PAIR_FLAGS) == [Query(("x", "y"), "q")]
    assert read_table("q a b", row, prompt_column="q", response_columns=("b",)) == [
        Example("q", "y")
    ]
    assert read_table("q a b", row, prompt_column="q", input_column="a") == [Example("q\n\nx")]


def test_chosen_column_and_rejected_column_name_a_pair():
    records = read_table("q a b", "qxy", prompt_column="q", chosen_column="b", rejected_column="a")
    assert records == read_table("q rejected chosen", "qxy", prompt_column="q")
    assert (records[0].query, list_probabilities(records)) == (Query(("y", "x"), "q"), [[1]])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"winner_columns": ("w",)}, "codes are never guessed"),
        ({"score_columns": ("w",)}, "--best-score"),
        ({"probability_column": "p"}, "no column 'p', only"),
        ({"system_column": "s"}, "no column 's', only"),
        ({"prompt_column": ""}, "give --prompt-column"),
        ({"winner_columns": ("w",), **CODE_FLAGS}, "'C' is not one of the codes"),
        ({"winner_columns": ("w",), **CODE_FLAGS, "tie_codes": ("a",)}, "two meanings"),
    ],
)
def test_incomplete_or_conflicting_flags_are_rejected(flags, message):
    with pytest.raises(InputError, match=message):
        read_table("q a b w", "qxyC", **PAIR_FLAGS | flags)


def test_scores_of_several_raters_are_averaged():
    first, second = ([{"s": score} for score in scores] for scores in [(5, 1, 1), (3, None, 3)])
    flags = RATING_FLAGS | {"score_columns": ("all.s",)}
    records = read_table("q a all", ("q", "x", first), ("q", "y", second), **flags)
    assert list_probabilities(records) == [[0]]
    flags |= {"response_columns": ("a", "b"), "score_columns": ("sa.s", "sb.s")}
    records = read_table("q a b sa sb", ("q", "x", "y", second, first), **flags)
    assert list_probabilities(records) == [[1]]


def test_flags_do_not_put_the_answers_of_a_conversation_in_its_prompt():
    question = create_user_turn("q")
    rows = [([question, create_assistant_turn(text)], text == "x") for text in "xy"]
    assert read_table("q s", *rows, prompt_column="q") == [Example([question])] * 2
    flags = RATING_FLAGS | {"response_columns": ("q",)}
    with pytest.raises(InputError, match="the labels are unpaired"):
        read_table("q s", *rows, **flags)
    (record,) = read_table("q s", *((turns, int(label)) for turns, label in rows), **flags)
    assert record.query == Query(("x", "y"), [question])
