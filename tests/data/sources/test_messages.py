"""Tools, calls, results, reasoning, content parts and turn weights."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from source_helpers import create_assistant_turn, create_user_turn, read_one, read_with_report

from rlhf_data import Example, ResponseDetails
from rlhf_data.records import get_responses, get_tools
from rlhf_data.sources import read

QUESTION, ANSWER = create_user_turn("When?"), create_assistant_turn("At six.")
FUNCTION = {"name": "tides", "arguments": {"port": "Hull"}}
CALL = {"type": "function", "function": FUNCTION}
TOOL = {"type": "function", "function": {"name": "tides", "parameters": {"type": "object"}}}
ENCODED_FUNCTION = {"name": "tides", "arguments": '{"port": "Hull"}'}


@pytest.mark.parametrize("tools", [[TOOL], json.dumps([TOOL["function"]])])
@pytest.mark.parametrize(
    ("call_turn", "result_role"),
    [
        (create_assistant_turn(None, tool_calls=[CALL]), "tool"),
        (create_assistant_turn("", tool_calls=[{"function": ENCODED_FUNCTION}]), "tool"),
        (create_assistant_turn(None, function_call=ENCODED_FUNCTION), "function"),
        (create_assistant_turn([{"type": "tool_call", "value": json.dumps(FUNCTION)}]), "tool"),
        ({"from": "function_call", "value": json.dumps(FUNCTION)}, "observation"),
        ({"role": "tool_call", "content": json.dumps(FUNCTION)}, "tool_response"),
    ],
)
def test_tool_use_has_one_form(tools, call_turn, result_role):
    turns = [QUESTION, call_turn, {"role": result_role, "content": "06:00"}, ANSWER]
    expected_prompt = [
        {**QUESTION, "tools": [TOOL]},
        create_assistant_turn("", tool_calls=[CALL]),
        {"role": "tool", "content": "06:00"},
    ]
    assert read_one({"messages": turns, "tools": tools}) == Example(expected_prompt, "At six.")
    assert read_one({"messages": turns[:2]}).details == ResponseDetails(tool_calls=(CALL,))


def test_consecutive_call_turns_form_one_assistant_turn():
    call_turn = {"role": "tool_call", "content": json.dumps(FUNCTION)}
    record = read_one({"messages": [QUESTION, ANSWER, call_turn, call_turn]})
    assert record == Example([QUESTION], "At six.", ResponseDetails(tool_calls=(CALL, CALL)))


def test_openai_pair_keeps_its_tools():
    record = read_one(
        {
            "input": {"messages": [QUESTION], "tools": [TOOL], "parallel_tool_calls": True},
            "preferred_output": [create_assistant_turn("", tool_calls=[CALL])],
            "non_preferred_output": [create_assistant_turn("")],
        }
    )
    assert get_tools(record.query.prompt) == [TOOL]
    assert [details.tool_calls for details in record.query.details] == [(CALL,), ()]


def test_parquet_does_not_give_a_call_the_arguments_of_other_tools(tmp_path):
    calls = [CALL, {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}]
    rows = [
        {"messages": [QUESTION, create_assistant_turn("", tool_calls=[call])], "tools": [TOOL]}
        for call in calls
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "calls.parquet")
    assert [record.details.tool_calls[0] for record in read(tmp_path / "calls.parquet")] == calls


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_responses_that_differ_only_in_reasoning_are_a_pair(key):
    chosen, rejected = (create_assistant_turn("14", **{key: text}) for text in ("7 + 7", "a guess"))
    record = read_one({"prompt": [QUESTION], "chosen": [chosen], "rejected": [rejected]})
    assert [details.reasoning for _, details in get_responses(record)] == ["7 + 7", "a guess"]


def test_think_tags_stay_in_the_content():
    turn = create_assistant_turn("<think>\n7 + 7\n</think>\n\n14")
    assert read_one({"messages": [QUESTION, turn]}) == Example([QUESTION], turn["content"])


def test_content_parts_are_separated():
    question = [{"type": "text", "text": "Summarize this."}, {"type": "text", "text": "Cats purr."}]
    answer = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Cats."}]
    record = read_one({"messages": [create_user_turn(question), create_assistant_turn(answer)]})
    prompt = [create_user_turn("Summarize this.\nCats purr.")]
    assert record == Example(prompt, "Cats.", ResponseDetails("hm"))


def test_demonstration_ends_at_its_last_trained_turn():
    untrained = create_assistant_turn("Wrong.", weight=0)
    history = [QUESTION, untrained, QUESTION, ANSWER, QUESTION]
    endings = [[], [QUESTION], [QUESTION, untrained]]
    records = read({"messages": [*history, ANSWER, *ending]} for ending in endings)
    assert list(records) == [Example(history, "At six.")] * 3


def test_conversations_that_all_end_with_a_question_are_prompts():
    assert read_one({"messages": [QUESTION, ANSWER, QUESTION]}) == Example(
        [QUESTION, ANSWER, QUESTION]
    )


@pytest.mark.parametrize(
    ("turns", "expected_reason"),
    [
        ([QUESTION, create_assistant_turn("a", weight=0)], "no assistant turn to train on"),
        ([QUESTION], "no assistant turn to train on"),
        ([QUESTION, create_assistant_turn("a", weight=0.5)], "neither 0 nor 1"),
        ([create_user_turn([{"type": "image"}]), ANSWER], "such as an image"),
        ([QUESTION, create_assistant_turn(None)], "text is missing"),
        ([QUESTION, {"from": "function_call", "value": "tides(Hull)"}], "not a list"),
        (
            [QUESTION, {**ANSWER, "tool_calls": [{**FUNCTION, "arguments": "{"}]}],
            "not a JSON object",
        ),
    ],
)
def test_unusable_conversation_is_set_aside(turns, expected_reason):
    _, ledger = read_with_report([{"messages": turns}, {"messages": [QUESTION, ANSWER]}])
    ((reason, locations),) = ledger.skipped_rows.items()
    assert expected_reason in reason and locations == [1]


def test_grouping_distinguishes_responses_by_their_details():
    first, second = ([create_assistant_turn("14", reasoning=text)] for text in ("sum", "guess"))
    rows = [
        {"prompt": "q", "chosen": chosen, "rejected": rejected}
        for chosen, rejected in [(first, second), (second, first), (first, second), (first, second)]
    ]
    (merged,), _ = read_with_report(rows, merge_votes=True)
    (ranked,) = read(
        {"prompt": "q", "response": response, "helpfulness": score}
        for response, score in [(first, 4), (second, 1)]
    )
    assert (merged.comparisons, ranked.comparisons) == (((0, 1, 0.75),), ((0, 1, 1),))
    assert merged.query == ranked.query
    assert [details.reasoning for details in merged.query.details] == ["sum", "guess"]
