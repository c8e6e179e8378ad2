"""Each schema's direction, on invented rows in which "good" beats "bad"."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import create_assistant_turn, create_user_turn, read_one, read_with_report

from rlhf_data import Example, InputError, Preference, Query
from rlhf_data.sources import Ledger, read_rows


def get_probability(record, first="good", second="bad"):
    """Return the probability in `record` that `first` is better than `second`."""
    items = record.query.items
    probabilities = {(items[i], items[j]): p for i, j, p in record.comparisons}
    return (
        probabilities[first, second]
        if (first, second) in probabilities
        else 1 - probabilities[second, first]
    )


def create_annotation(side, rater=1, cancelled=False):
    return {
        "completed_by": rater,
        "was_cancelled": cancelled,
        "result": [{"value": {"selected": side}}],
    }


CHAT = [create_user_turn("Q")]
HH = "\n\nHuman: Q\n\nAssistant: "
ARENA = {"prompt": '["Q"]', "response_a": '["bad"]', "response_b": '["good"]'}
TASK = {"data": {"prompt": "Q", "answer1": "good", "answer2": "bad"}}
SIDES = {"chosen": "good", "rejected": "bad"}
WHOLE = {
    "chosen": [*CHAT, create_assistant_turn("good")],
    "rejected": [*CHAT, create_assistant_turn("bad")],
}
REPLIES = {"chosen": [create_assistant_turn("good")], "rejected": [create_assistant_turn("bad")]}

SCHEMAS = {
    "preference file": (
        "Q",
        {"prompt": "Q", "responses": ["bad", "good"], "comparisons": [[0, 1, 0]]},
    ),
    "TRL plain": ("Q", {"prompt": "Q", **SIDES}),
    "question": ("Q", {"question": "Q", "system": "", **SIDES}),
    "Alpaca": ("Q\n\nmore", {"instruction": "Q", "input": "more", **SIDES}),
    "TRL conversational": (CHAT, {"prompt": CHAT, **REPLIES}),
    "TRL implicit": (CHAT, WHOLE),
    "prompt twice": (CHAT, {"prompt": CHAT, **WHOLE}),
    "string prompt, message answers": (CHAT, {"prompt": "Q", **REPLIES}),
    "binarized": (CHAT, {"prompt": "Q", **WHOLE, "score_chosen": 8, "score_rejected": 2}),
    "HH": (CHAT, {"chosen": HH + "good", "rejected": HH + "bad"}),
    "ShareGPT": (
        CHAT,
        {
            "conversations": [{"from": "human", "value": "Q"}],
            "chosen": {"from": "gpt", "value": "good"},
            "rejected": {"from": "gpt", "value": "bad"},
        },
    ),
    "OpenAI": (
        CHAT,
        {
            "input": {"messages": CHAT},
            "preferred_output": [create_assistant_turn("good")],
            "non_preferred_output": [create_assistant_turn("bad")],
        },
    ),
    "summaries": (
        "Q",
        {
            "info": {"post": None, "article": "Q"},
            "summaries": [{"text": "bad"}, {"text": "good"}],
            "choice": 1,
        },
    ),
    "UltraFeedback": (
        "Q",
        {
            "instruction": "Q",
            "completions": [
                {"response": "bad", "overall_score": 2},
                {"response": "odd", "overall_score": "N/A"},
                {"response": "good", "overall_score": "10"},
            ],
        },
    ),
    "Nectar": (
        CHAT,
        {"prompt": HH, "answers": [{"answer": "bad", "rank": 2.0}, {"answer": "good", "rank": 1}]},
    ),
    "HelpSteer2": (
        "Q",
        {"prompt": "Q", "response_1": "good", "response_2": "bad", "preference_strength": -2},
    ),
    "HelpSteer3": (
        CHAT,
        {"context": CHAT, "response1": "bad", "response2": "good", "overall_preference": 1},
    ),
    "SHP": ("Q", {"history": "Q", "human_ref_A": "good", "human_ref_B": "bad", "labels": 1}),
    "Arena": ("Q", {**ARENA, "winner": "model_b"}),
    "Arena marks": ("Q", {**ARENA, "winner_model_a": 0, "winner_model_b": 1, "winner_tie": 0}),
    "Arena conversations": (
        CHAT,
        {
            "conversation_a": WHOLE["chosen"],
            "conversation_b": WHOLE["rejected"],
            "winner": "model_a",
        },
    ),
    "ms-swift": (CHAT, {"messages": WHOLE["chosen"], "rejected_response": "bad"}),
    "ms-swift messages": (
        CHAT,
        {"messages": WHOLE["chosen"], "rejected_messages": WHOLE["rejected"]},
    ),
    "ms-swift query": ("Q", {"query": "Q", "response": "good", "rejected_response": "bad"}),
    "messages as prompt": (CHAT, {"messages": CHAT, **REPLIES}),
    "messages as a copy of chosen": (CHAT, {"messages": WHOLE["chosen"], **WHOLE}),
    "LLaMA-Factory v1": (
        CHAT,
        {
            f"{side}_messages": [
                create_user_turn([{"type": "text", "value": "Q"}]),
                create_assistant_turn([{"type": "text", "value": text}], loss_weight=1.0),
            ]
            for side, text in SIDES.items()
        },
    ),
    "AlpacaEval": (
        "Q",
        {"instruction": "Q", "output_1": "bad", "output_2": "good", "preference": 2},
    ),
    "scored transcripts": (CHAT, {"text": [HH + "bad", HH + "good"], "score": [0.0, 1.0]}),
    "MT-Bench": (
        CHAT,
        {
            "conversation_a": WHOLE["chosen"] + WHOLE["rejected"],
            "conversation_b": WHOLE["rejected"] + WHOLE["chosen"],
            "winner": "model_a",
            "turn": 1,
        },
    ),
    "summaries with a title": (
        "T\n\nQ",
        {
            "info": {"title": "T", "post": "Q"},
            "summaries": [{"text": "good"}, {"text": "bad"}],
            "choice": 0,
        },
    ),
    "Label Studio": (
        "Q",
        {
            **TASK,
            "annotations": [create_annotation("left"), create_annotation("right", cancelled=True)],
        },
    ),
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema_prefers_the_better_response(name):
    prompt, row = SCHEMAS[name]
    record = read_one(row)
    assert (record.query.prompt, get_probability(record), len(record.comparisons)) == (prompt, 1, 1)


def test_helpsteer_ratings_are_ranked_by_prompt():
    rows = [("Q", "bad", 1), ("alone", "x", 3), ("Q", "good", 4)]
    ledger, names = Ledger(), ("prompt", "response", "helpfulness")
    (record,) = read_rows([dict(zip(names, row, strict=True)) for row in rows], ledger=ledger)
    assert get_probability(record) == 1
    assert (ledger.used_row_count, list(ledger.skipped_rows.values())) == (2, [[2]])


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", **SIDES, "score_chosen": 5, "score_rejected": 5.0},
        {"prompt": "Q", **WHOLE, "chosen_rating": 4, "rejected_rating": 4},
        {"input": "Q", **SIDES, "status": "tie"},
        {**SCHEMAS["AlpacaEval"][1], "preference": 1.5},
        {**SCHEMAS["AlpacaEval"][1], "preference": 0},
        {**ARENA, "winner": "both_bad"},
        {**ARENA, "winner_model_a": 0, "winner_model_b": 0, "winner_tie": 1},
        {**SCHEMAS["HelpSteer3"][1], "overall_preference": 0},
        {**TASK, "annotations": [create_annotation("left"), create_annotation("right", rater=2)]},
    ],
)
def test_schema_recognizes_a_tie(row):
    assert get_probability(read_one(row)) == 0.5


@pytest.mark.parametrize(
    ("row", "record"),
    [
        ({"prompt": "Q", "responses": ["a", "b"]}, Query(("a", "b"), "Q")),
        ({**TASK, "annotations": []}, Query(("good", "bad"), "Q")),
        ({"prompt": "Q", "completion": " a"}, Example("Q", " a")),
        ({"prompt": CHAT, "completion": [create_assistant_turn("a")]}, Example(CHAT, "a")),
        (
            {"messages": [*CHAT, create_assistant_turn([{"type": "text", "text": "a"}])]},
            Example(CHAT, "a"),
        ),
        ({"messages": CHAT}, Example(CHAT)),
        ({"question": "Q"}, Example("Q")),
        ({"instruction": "Q", "input": "", "output": "a"}, Example("Q", "a")),
        ({"text": "a"}, Example("", "a")),
        ({"prompt": "Q", "prompt_id": 7}, Example("Q")),
    ],
)
def test_schema_without_labels_gives_a_query_or_an_example(row, record):
    assert read_one(row) == record


@pytest.mark.parametrize(
    ("chosen", "rejected", "prompt"),
    [
        ("The sky is blue.", "The sky is black.", "The sky is"),
        ("Yes ", "No", ""),
        ("a b", "a b c", "a"),
        ("", "a", ""),
    ],
)
def test_inferred_prompt_ends_at_a_word_boundary(chosen, rejected, prompt):
    assert read_one({"chosen": chosen, "rejected": rejected}).query.prompt == prompt


@given(st.lists(st.text("ab \n", max_size=8), min_size=2, max_size=2, unique=True))
def test_inferred_prompt_loses_no_text_and_empties_no_response(sides):
    query = read_one({"chosen": sides[0], "rejected": sides[1]}).query
    assert [query.prompt + item for item in query.items] == sides
    assert [bool(item) for item in query.items] == [bool(side) for side in sides]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"chosen": HH + "a", "rejected": "\n\nHuman: R\n\nAssistant: b"}, "differ before"),
        ({"chosen": CHAT, "rejected": [create_user_turn("R")]}, "not the assistant's"),
        ({"prompt": "Q", "chosen": "a", "rejected": "a"}, "are the same"),
        ({"prompt": "Q", "chosen": "a"}, "response is missing"),
        (SIDES, "prompt is missing"),
        ({"prompt": "Other", **WHOLE}, "does not contain the text of the prompt column"),
        ({"prompt": "Q", **SIDES, "score_chosen": 1, "score_rejected": 9}, "contradict its label"),
        ({"prompt": "Q", "chosen": True, "rejected": "a"}, "not text"),
        ({"prompt": "Q\ud83d", **SIDES}, "unpaired Unicode surrogate"),
    ],
)
def test_unusable_row_is_set_aside_with_its_location(row, reason):
    ledger = Ledger()
    assert len(list(read_rows([row, {"prompt": "Q", **SIDES}], ledger=ledger))) == 1
    ((actual_reason, locations),) = ledger.skipped_rows.items()
    assert reason in actual_reason and locations == [1]
    assert (ledger.row_count, ledger.used_row_count) == (2, 1)


PREFERENCE_LINE = SCHEMAS["preference file"][1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no rows"),
        ([{"prompt": "Q", "left": "a", "right": "b", "pick": 1}], "'pick'.* not a known layout"),
        ([{"prompt": "Q", "response": "a", "rating": 1}], "not a known layout"),
        ([{"prompt": "Q", "responses": ["a", "b"], "ranks": [1, 2]}], "not a known layout"),
        ([{"prompt": "Q", "completion": "a", "label": False}], "no usable row.*a bad one"),
        ([{**ARENA, "winner": "A"}], "row 1: the winner 'A' is not one of the codes"),
        ([PREFERENCE_LINE, {**PREFERENCE_LINE, "version": 2}], "row 2: .*version 2"),
        ([{**PREFERENCE_LINE, "reasoning": ["a"]}], "2 responses but 1 items in reasoning"),
        ([{**SCHEMAS["AlpacaEval"][1], "preference": 3}], "from 1 to 2"),
        ([{"text": "a", "score": 3}], "not a known layout"),
        ([{**PREFERENCE_LINE, "comparisons": [[0, 2, 1]]}], "two different items"),
        ([{**PREFERENCE_LINE, "comparisons": [[0, 0.5, 1]]}], "a comparison is"),
        ([{**PREFERENCE_LINE, "responses": ["a"] * 257}], "limit of 256 responses"),
        ([{"prompt": "Q"}] * 100 + [PREFERENCE_LINE], "row 101: the layout changes"),
    ],
)
def test_read_rejects_rows_that_contradict_their_schema(rows, message):
    with pytest.raises(InputError, match=message):
        list(read_rows(rows))


def test_preference_file_may_start_with_unlabelled_queries():
    records = list(read_rows([{"prompt": "Q", "responses": ["a", "b"]}] * 100 + [PREFERENCE_LINE]))
    assert [type(record) for record in records[-2:]] == [Query, Preference]


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 3)
    | st.floats()
    | st.text(max_size=3)
    | st.sampled_from([HH, "[]", "left", "assistant"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["role", "content", "text", "result", "value", "tool_calls", "type", "weight"]
            ),
            inner,
        )
    ),
    max_leaves=5,
)


def corrupt_value(value, data):
    """Return `value` with one part of it, at any depth, replaced."""
    if not isinstance(value, list | dict) or not value or data.draw(st.integers(0, 3)) == 3:
        return data.draw(VALUES)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = corrupt_value(value[key], data)
    return copy


@pytest.mark.slow
@given(st.data())
def test_corrupt_row_is_used_or_set_aside_or_rejected(data):
    for _, row in SCHEMAS.values():
        key, ledger = data.draw(st.sampled_from(list(row))), Ledger()
        try:
            records = list(
                read_rows([row, {**row, key: corrupt_value(row[key], data)}], ledger=ledger)
            )
        except InputError as error:
            assert str(error).startswith("row 2: ")
        else:
            assert (ledger.row_count, ledger.used_row_count) == (2, len(records))


@pytest.mark.parametrize("label", [{"label": "bad"}, {"label": -1}, {"stars": 1}, {"reward": 0}])
def test_rated_responses_are_not_read_as_demonstrations(label):
    with pytest.raises(InputError, match="-columns"):
        read_one({"prompt": "Well?", "response": "bad", **label})


@pytest.mark.parametrize("flags", [{}, {"prompt_column": "prompt"}])
def test_prompt_column_flag_keeps_the_system_message_and_ties(flags):
    sides = {
        "chosen": [create_user_turn("Well?"), create_assistant_turn("good")],
        "rejected": [create_user_turn("Well?"), create_assistant_turn("bad")],
    }
    scores = {"score_chosen": 3, "score_rejected": 3}
    record = read_one({"system": "Be brief.", "prompt": "Well?", **sides, **scores}, **flags)
    assert record.query.prompt == [
        {"role": "system", "content": "Be brief."},
        create_user_turn("Well?"),
    ]
    assert get_probability(record) == 0.5
    line = {"prompt": "Well?", "responses": ["bad", "good"], "comparisons": [[0, 1, 0]]}
    assert get_probability(read_one(line, **flags)) == 1


@pytest.mark.parametrize("column", [{"0": "a", "1": "b"}, ["a", "b"]])
def test_read_rejects_a_column_oriented_table(column):
    with pytest.raises(InputError, match='orient="records"'):
        read_one(dict.fromkeys(("prompt", "chosen", "rejected"), column))


def test_reward_bench_compares_each_chosen_with_each_rejected_response():
    record = read_one({"prompt": "Q", "chosen": ["a", "b"], "rejected": ["c", "d"]})
    assert record.query.items == tuple("abcd")
    assert record.comparisons == ((0, 2, 1), (0, 3, 1), (1, 2, 1), (1, 3, 1))


def test_alpaca_eval_preference_is_a_soft_label():
    record = read_one({**SCHEMAS["AlpacaEval"][1], "preference": 1.75})
    assert get_probability(record) == 0.75


def test_mt_bench_vote_on_diverged_conversations_is_set_aside():
    row = SCHEMAS["MT-Bench"][1]
    _, ledger = read_with_report([row, {**row, "turn": 2}])
    assert ledger.skipped_rows == {"the conversations differ before the last turn": [2]}


def test_unpaired_labels_give_demonstrations_and_a_note():
    rows = [{"messages": turns, "label": side == "chosen"} for side, turns in WHOLE.items()]
    records, ledger = read_with_report(rows)
    assert records == [Example(CHAT, "good")]
    assert "the labels are unpaired" in ledger.summary()
