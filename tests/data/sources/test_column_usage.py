"""Every column is a part of the record, reported as ignored, or a reason to reject the source."""

import json

import pytest
from source_helpers import (
    create_assistant_turn,
    create_system_turn,
    create_user_turn,
    read_one,
    read_with_report,
)

from rlhf_data import Example, InputError, Query
from rlhf_data.records import get_prompt

SIDES = {"chosen": "It is good", "rejected": "It is bad"}
SYSTEM, QUESTION = create_system_turn("Be brief."), create_user_turn("Why?")
HISTORY = [create_user_turn("Hi."), create_assistant_turn("Hello.")]
CHOSEN, REJECTED = ([QUESTION, create_assistant_turn(text)] for text in SIDES.values())
PROSE = "The cat is black."


@pytest.mark.parametrize(
    ("cells", "expected_prompt"),
    [
        ({"context": PROSE, "question": "Why?"}, f"{PROSE}\n\nWhy?"),
        ({"context": ["One.", "Two."], "question": "Why?"}, "One.\n\nTwo.\n\nWhy?"),
        ({"context": PROSE, "prompt": [QUESTION]}, [create_user_turn(f"{PROSE}\n\nWhy?")]),
        ({"context": PROSE, "prompt": f"{PROSE} Why?"}, f"{PROSE} Why?"),
        ({"context": PROSE}, PROSE),
        ({"prompt": "Add.", "input": "2 + 2"}, "Add.\n\n2 + 2"),
        ({"prompt": "What is 2 + 2?", "input": "2 + 2"}, "What is 2 + 2?"),
        (
            {"instruction": "Why?", "input": "", "history": [["Hi.", "Hello."]]},
            [*HISTORY, QUESTION],
        ),
        ({"prompt": "Why?", "history": '[["Hi.", "Hello."]]'}, [*HISTORY, QUESTION]),
        ({"prompt": [SYSTEM, QUESTION], "history": HISTORY}, [SYSTEM, *HISTORY, QUESTION]),
        (
            {"prompt": "Why?", "history": HISTORY, "system": "Be brief."},
            [SYSTEM, *HISTORY, QUESTION],
        ),
        ({"prompt": [QUESTION], "system": [SYSTEM]}, [SYSTEM, QUESTION]),
        ({"prompt": [SYSTEM, QUESTION], "system_prompt": "Be brief."}, [SYSTEM, QUESTION]),
        ({"messages": [QUESTION]}, [QUESTION]),
    ],
)
def test_context_columns_join_the_prompt(cells, expected_prompt):
    (record,), ledger = read_with_report([cells | SIDES])
    assert record.query == Query(tuple(SIDES.values()), expected_prompt)
    assert ledger.ignored_columns == []


def test_system_column_joins_a_sharegpt_demonstration():
    turns = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "Because."}]
    record = read_one({"conversations": turns, "system": "Be brief."})
    assert record == Example([SYSTEM, QUESTION], "Because.")


def test_rows_with_an_empty_system_message_have_the_same_form_as_the_others():
    rows = [{"system": system, "question": "Why?", **SIDES} for system in ("", "Be brief.", None)]
    prompts = list(map(get_prompt, read_with_report(rows)[0]))
    assert prompts == [[QUESTION], [SYSTEM, QUESTION], [QUESTION]]


def test_rows_with_images_are_set_aside():
    rows = [{"prompt": "Why?", "images": images, **SIDES} for images in (["a.png"], [])]
    assert list(read_with_report(rows)[1].skipped_rows.values()) == [[1]]
    assert read_with_report(rows, ignore_columns=("images",))[1].skipped_rows == {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("passage", "Cats"),
        ("extra", PROSE),
        ("extra", [{"text": PROSE}]),
        ("extra", "这只猫是黑色的"),
    ],
)
def test_unused_text_is_rejected_until_it_is_ignored(name, value):
    rows = [{"prompt": "Why?", **SIDES, name: cell} for cell in (None, value)]
    with pytest.raises(InputError, match=f"row 2: the column '{name}' .* --ignore-columns"):
        read_with_report(rows)
    assert read_with_report(rows, ignore_columns=(name.upper(),))[1].ignored_columns == [name]


@pytest.mark.parametrize(
    ("flags", "expected_prompt"),
    [
        ({"input_column": "passage"}, f"Why?\n\n{PROSE}"),
        ({"system_column": "passage"}, [create_system_turn(PROSE), QUESTION]),
        ({"prompt_column": "passage", "input_column": "prompt"}, f"{PROSE}\n\nWhy?"),
    ],
)
def test_flags_add_an_unused_column_to_the_prompt(flags, expected_prompt):
    row = {"prompt": "Why?", "passage": PROSE, **SIDES}
    assert read_one(row, **flags).query.prompt == expected_prompt


def test_prompt_column_flag_rejects_only_columns_that_are_named_like_a_prompt():
    assert (
        read_one({"q": "Why?", "extra": PROSE, **SIDES}, prompt_column="q").query.prompt == "Why?"
    )
    with pytest.raises(InputError, match="'passage' may be the prompt"):
        read_one({"q": "Why?", "passage": PROSE, **SIDES}, prompt_column="q")


@pytest.mark.parametrize("flags", [{}, {"chosen_column": "chosen", "rejected_column": "rejected"}])
def test_prompt_is_not_inferred_while_another_column_has_text(flags):
    with pytest.raises(InputError, match="'q' may be the prompt"):
        read_one({"q": "cats", **SIDES}, **flags)
    assert read_one({"row_id": "a1", **SIDES}, **flags).query == Query((" good", " bad"), "It is")
    record = read_one({"q": "cats", **SIDES}, input_column="q", **flags)
    assert record.query == Query(tuple(SIDES.values()), "cats")


def test_unused_text_is_found_inside_an_object():
    data = {"prompt": "Why?", "answer1": "a", "answer2": "b", "passage": PROSE}
    with pytest.raises(InputError, match=r"'data\.passage' may be the prompt"):
        read_one({"data": data, "annotations": []})
    record = read_one({"data": data, "annotations": []}, input_column="data.passage")
    assert record.prompt == f"Why?\n\n{PROSE}"


def test_one_copied_value_does_not_exempt_its_column():
    rows = [{"prompt": "Why?", **SIDES, "passage": text} for text in ("Why?", PROSE)]
    with pytest.raises(InputError, match="row 2: the column 'passage'"):
        read_with_report(rows)


@pytest.mark.parametrize(
    ("row", "unused_cells"),
    [
        (
            {"prompt": "Why?", "chosen": CHOSEN, "rejected": REJECTED},
            {"prompt_id": "f0a1", "messages": CHOSEN, "chosen-model": "Model Number One"},
        ),
        ({"messages": CHOSEN}, {"source": "General-Instruct", "num_turns": 2, "prompt": "Why?"}),
        (
            {"input": "Why?", **SIDES},
            dict.fromkeys(["labelling_prompt", "rationale", "original_chosen", "Notes"], PROSE),
        ),
        ({"instruction": "Why?", "output": "So."}, {"text": "### Task: Why?\n### Response: So."}),
        ({"prompt": "Why?", "completion": "So."}, {"audit": {"note": PROSE}}),
        ({"prompt": "Why?", "responses": ["a", "b"]}, {"extra": PROSE, "reasoning": PROSE}),
    ],
)
def test_metadata_and_copies_are_reported_as_ignored(row, unused_cells):
    (record,), ledger = read_with_report([row | unused_cells])
    assert (record, ledger.ignored_columns) == (read_one(row), list(unused_cells))


def test_ledger_reports_columns_and_message_keys():
    turns = [QUESTION, create_assistant_turn("So.", weight=1, mood="calm")]
    _, ledger = read_with_report([{"ID": 1, "Messages": turns}, {"ID": 2, "Messages": None}])
    assert json.loads(json.dumps(ledger.get_counts())) == {
        "read": 2,
        "used": 1,
        "set_aside": {"the messages are missing": 1},
        "used_columns": ["Messages", "messages.role", "messages.content", "messages.weight"],
        "ignored_columns": ["ID", "messages.mood"],
    }
    assert ledger.summary().endswith("columns ignored: ID, messages.mood")
