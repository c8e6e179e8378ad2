from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlhf_data import Example, Preference, Query, Response, ResponseDetails
from rlhf_data.records import get_responses
from rlhf_data.sources import read_rows
from rlhf_data.splits import (
    exclude_prompts,
    get_cluster_keys,
    get_prompt_key,
    merge_by_prompt,
    split_by_prompt,
)

TEXTS = st.sampled_from("abcdef")
RESPONSES = st.builds(Response, TEXTS, st.builds(ResponseDetails, st.sampled_from(["", "why"])))
QUERIES = st.builds(Query.from_responses, TEXTS, st.tuples(RESPONSES, RESPONSES))
PAIRS = st.builds(Preference.pair, QUERIES, st.floats(0, 1))
USER_MESSAGE = {"role": "user", "content": "Name a café."}


def list_comparisons(preferences):
    return sorted(
        repr((record.query.prompt, get_responses(record)[i], get_responses(record)[j], p))
        for record in preferences
        for i, j, p in record.comparisons
    )


def read_promptless_pairs(prompt_count):
    return list(
        read_rows(
            {"chosen": f"Question {index}? {chosen}", "rejected": f"Question {index}? {rejected}"}
            for index in range(prompt_count)
            for chosen, rejected in combinations(["The cat", "The dog", "No idea"], 2)
        )
    )


@pytest.mark.parametrize(
    "prompt",
    [
        " Name  a\ncafé. ",
        "Name a cafe\N{COMBINING ACUTE ACCENT}.",
        [USER_MESSAGE],
        [{"role": "system", "content": ""}, USER_MESSAGE],
    ],
)
def test_get_prompt_key_ignores_whitespace_and_message_form(prompt):
    record = Query(("a", "b"), "Name a café.")
    assert get_prompt_key(Example(prompt)) == get_prompt_key(record)
    assert exclude_prompts([record, Example("Other")], [Example(prompt)]) == [Example("Other")]


@given(st.lists(PAIRS, min_size=1), st.floats(0, 1))
def test_split_by_prompt_partitions_prompts_independently_of_order(records, fraction):
    training, held_out = split_by_prompt(records, fraction)
    assert training and list_comparisons(training + held_out) == list_comparisons(records)
    assert set(map(get_prompt_key, training)).isdisjoint(map(get_prompt_key, held_out))
    assert split_by_prompt(records[::-1], fraction)[1] == held_out[::-1]


@pytest.mark.parametrize("create_record", [Example, lambda text: Example("", text)])
def test_split_by_prompt_keeps_membership_as_data_grows(create_record):
    records = [create_record(str(index)) for index in range(1000)]
    held_out = split_by_prompt(records, 0.2)[1]
    assert len(held_out) == pytest.approx(200, abs=40)  # Three binomial standard deviations.
    for record_count in (10, 11, 50, 300):
        expected = [record for record in records[:record_count] if record in held_out]
        assert split_by_prompt(records[:record_count], 0.2)[1] == expected


def test_split_by_prompt_keeps_promptless_pairs_of_one_question_together():
    records = read_promptless_pairs(50)
    assert len(set(map(get_prompt_key, records))) == 100
    assert len(set(get_cluster_keys(records))) == 50
    training, held_out = (
        {record.query.prompt.partition("?")[0] for record in side}
        for side in split_by_prompt(records, 0.3)
    )
    assert held_out and training.isdisjoint(held_out)


def test_exclude_prompts_matches_promptless_pairs_by_whole_text():
    records = read_promptless_pairs(2)
    assert exclude_prompts(records[1:], records[:1]) == records[3:]


@given(st.lists(PAIRS))
def test_merge_by_prompt_keeps_every_comparison_and_response_detail(records):
    merged = merge_by_prompt(records)
    assert list_comparisons(merged) == list_comparisons(records)
    assert len(merged) == len({record.query.prompt for record in records})


def test_merge_by_prompt_limits_responses_per_record():
    records = [Preference.pair(Query((f"a{index}", f"b{index}"), "p"), 1) for index in range(40)]
    assert [len(record.query.items) for record in merge_by_prompt(records)] == [32, 32, 16]


def test_exclude_prompts_matches_every_trained_turn_of_a_demonstration():
    question, answer = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}
    thanks = {"role": "user", "content": "Thanks."}
    trained = Example([question, answer, thanks], "ok")
    untrained = Example([question, answer | {"weight": 0}, thanks], "ok")
    assert exclude_prompts([trained], [Example("q", "a")]) == []
    assert exclude_prompts([untrained], [Example("q", "a")]) == [untrained]
