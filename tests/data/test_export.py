import json

from hypothesis import example, given
from hypothesis import strategies as st

from rlhf_data import Example, Preference, Query, Response, ResponseDetails
from rlhf_data.export import serialize_record, write_records
from rlhf_data.sources import read

PLAIN_TEXT = st.text(max_size=6)
TEXT = PLAIN_TEXT | st.just("\n\nHuman: a\n\nAssistant: ")
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": {"a": None}}}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
ASSISTANT_FIELDS = {
    "reasoning_content": st.just("why"),
    "tool_calls": st.just([CALL]),
    "weight": st.integers(0, 1),
}
MESSAGES = st.one_of(
    st.fixed_dictionaries({"role": st.just(role), "content": TEXT}, optional=fields)
    for role, fields in [
        ("system", {}),
        ("user", {}),
        ("assistant", ASSISTANT_FIELDS),
        ("tool", {"name": st.just("add"), "tool_call_id": st.just("1")}),
    ]
)
CONVERSATIONS = st.builds(
    lambda messages, fields: [messages[0] | fields, *messages[1:]],
    st.lists(MESSAGES, min_size=1, max_size=3),
    st.sampled_from([{}, {"tools": [TOOL]}]),
)
DETAILS = st.builds(ResponseDetails, PLAIN_TEXT, st.sampled_from([(), (CALL,)]), st.booleans())
RESPONSES = st.lists(st.builds(Response, TEXT, DETAILS), min_size=2, max_size=3)
QUERIES = st.builds(Query.from_responses, TEXT | CONVERSATIONS, RESPONSES)
PREFERENCES = st.builds(Preference.pair, QUERIES, st.floats(0, 1), st.just("Ann"), why=TEXT)
EXAMPLES = st.builds(Example, PLAIN_TEXT | CONVERSATIONS, PLAIN_TEXT, DETAILS)
PROMPTS = st.builds(Example, st.text(min_size=1, max_size=6) | CONVERSATIONS)


@given(
    st.one_of(
        st.lists(records, min_size=1, max_size=3) for records in (QUERIES | PREFERENCES, EXAMPLES)
    )
)
@example([Query(("", ""), [])])
@example([Query(("a", "b"), "q", (ResponseDetails(), ResponseDetails()))])
def test_write_records_round_trips_exactly(tmp_path_factory, records):
    path = tmp_path_factory.getbasetemp() / "round-trip.jsonl"
    assert write_records(path, records) == len(records)
    assert list(read(path)) == records


@given(st.lists(PROMPTS, min_size=1, max_size=3))
def test_serialize_record_round_trips_prompts_alone(records):
    assert list(read(json.loads(json.dumps(list(map(serialize_record, records)))))) == records


def test_serialize_record_adds_only_the_keys_that_are_needed():
    question = {"role": "user", "content": "q"}
    responses = [Response("a", ResponseDetails(finished=False)), Response("b")]
    assert serialize_record(Query(("a", "b"), "q")) == {"prompt": "q", "responses": ["a", "b"]}
    assert serialize_record(Query.from_responses([question | {"tools": [TOOL]}], responses)) == {
        "prompt": [question],
        "tools": [TOOL],
        "responses": ["a", "b"],
        "finished": [False, True],
    }
    assert serialize_record(Example("q", "a", ResponseDetails("why", (CALL,)))) == {
        "prompt": "q",
        "completion": "a",
        "reasoning": "why",
        "tool_calls": [CALL],
    }
