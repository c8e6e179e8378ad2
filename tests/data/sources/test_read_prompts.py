import pytest
from source_helpers import create_assistant_turn, create_user_turn

from rlhf_data import InputError
from rlhf_data.sources import Columns, Ledger, PromptRow, read_prompts

CHAT = [create_user_turn("Why?")]
PROSE = "Add one and one."


@pytest.mark.parametrize(
    ("row", "expected_prompt", "expected_names"),
    [
        ({"question": "Why?", "answer": "2", "score": 1}, "Why?", ["answer", "score"]),
        ({"problem": "Why?", "context": "So.", "Hint": PROSE}, "So.\n\nWhy?", ["Hint"]),
        ({"prompt": CHAT, "reward_model": {"ground_truth": "2"}}, CHAT, ["reward_model"]),
        ({"prompt": "Why?", "answers": ["2", "two"]}, "Why?", ["answers"]),
        ({"messages": [*CHAT, create_assistant_turn("So.")], "label": "2"}, CHAT, ["label"]),
        ({"prompt": "Why?", "chosen": "a", "rejected": "b"}, "Why?", ["chosen", "rejected"]),
        ({"prompt": "Why?", "responses": ["a", "b"]}, "Why?", ["responses"]),
        ({"prompt": "", "completion": "Once upon"}, "Once upon", ["completion"]),
        ({"text": "Once upon"}, "Once upon", []),
    ],
)
def test_read_prompts_returns_all_other_columns_unparsed(row, expected_prompt, expected_names):
    expected = PromptRow(expected_prompt, {name: row[name] for name in expected_names}, 1)
    assert list(read_prompts([row], column_names=None)) == [expected]


def test_read_prompts_counts_named_columns_as_used():
    rows, ledger = [{"prompt": "a", "Hint": PROSE, "id": 1}, {"prompt": "b"}], Ledger()
    prompt_rows = read_prompts(rows, ledger=ledger, column_names=["hint"])
    assert [row.columns for row in prompt_rows] == [{"hint": PROSE}, {"hint": None}]
    assert (ledger.used_columns, ledger.ignored_columns) == (["prompt", "Hint"], ["id"])
    with pytest.raises(InputError, match="'hint' may be the prompt"):
        list(read_prompts(rows))


def test_read_prompts_keeps_an_ignored_column_out_of_the_prompt_but_returns_it():
    rows, columns = [{"prompt": "Sort.", "input": "3 1"}], Columns(ignore_columns=("input",))
    expected = PromptRow("Sort.", {"input": "3 1"}, 1)
    assert list(read_prompts(rows, columns, column_names=["input"])) == [expected]


def test_read_prompts_names_a_missing_column():
    with pytest.raises(InputError, match=r"no column 'solution', only \['prompt', 'answer'\]"):
        next(read_prompts([{"prompt": "Why?", "answer": "2"}], column_names=["solution"]))
