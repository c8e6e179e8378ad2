"""Generated conversations through every chat template that TRL ships."""

import re
from itertools import count, groupby

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlhf.lm.data.errors import UnusableRowError
from rlhf_data import InputError, Response

pytestmark = pytest.mark.slow

WORD = re.compile(r"w\d+x")
VISION_ONLY_TEMPLATES = ("idefics", "llava", "smolvlm")
PLAIN_TURN = {"reasoning": None, "call": False, "weight": 1}
TURNS = st.fixed_dictionaries(
    {
        "reasoning": st.sampled_from([None, "field", "inline"]),
        "call": st.booleans(),
        "weight": st.sampled_from([1, 1, 0]),
    }
)


def create_conversation(has_system, turns):
    """Return messages in which every piece of content is a distinct word."""
    words = (f"w{number}x" for number in count())
    messages = [{"role": "system", "content": next(words)}] if has_system else []
    tools = []
    for turn in turns:
        messages.append({"role": "user", "content": next(words)})
        if turn["call"]:
            name = f"tool{len(tools)}"
            parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
            parameters["properties"]["city"]["description"] = "A city."
            function = {"name": name, "description": next(words), "parameters": parameters}
            tools.append({"type": "function", "function": function})
            call = {"name": name, "arguments": {"city": next(words)}}
            calls = [{"type": "function", "function": call}]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
            messages.append({"role": "tool", "name": name, "content": next(words)})
        reply = {"role": "assistant", "content": next(words), "weight": turn["weight"]}
        if turn["reasoning"] == "field":
            reply["reasoning_content"] = next(words)
        elif turn["reasoning"] == "inline":
            reply["content"] = f"<think>{next(words)}</think>{reply['content']}"
        messages.append(reply)
    messages[-1]["weight"] = 1
    return [messages[0] | ({"tools": tools} if tools else {}), *messages[1:]]


def iter_target_spans(group):
    """Yield the tokens before each run of targets, and the run."""
    token_ids, start = group.prompt + group.responses[0], len(group.prompt)
    for is_target, flags in groupby(group.loss_mask or [True] * len(group.responses[0])):
        stop = start + len(list(flags))
        if is_target:
            yield token_ids[:start], token_ids[start:stop]
        start = stop


@settings(max_examples=4)
@given(has_system=st.booleans(), turns=st.lists(TURNS, min_size=1, max_size=3))
@example(has_system=False, turns=[PLAIN_TURN, PLAIN_TURN])
@example(has_system=True, turns=[PLAIN_TURN | {"reasoning": "field"}] * 2)
def test_tokenize_demonstration_refuses_or_trains_exactly_the_assistant_turns(
    load_trl_template, trl_template_name, has_system, turns
):
    messages = create_conversation(has_system, turns)
    try:
        tokenizer = load_trl_template(trl_template_name)
        groups = tokenizer.tokenize_demonstration(
            messages[:-1], Response.from_message(messages[-1])
        )
    except UnusableRowError as error:
        assert has_system or any(turn["call"] or turn["reasoning"] for turn in turns)
        assert "chat template" in str(error) and "\n" not in str(error)
        return
    except InputError as error:
        assert trl_template_name.startswith(VISION_ONLY_TEMPLATES) and "\n" not in str(error)
        return
    decode = tokenizer.tokenizer.decode
    texts = [decode(group.prompt + group.responses[0]) for group in groups]
    for message in messages:
        is_trained = message.get("weight", 1)
        reply = re.sub("<think>.*</think>", "", message["content"])
        for word in WORD.findall(str(message) if is_trained else reply):
            assert word in "".join(texts)
        assert reply in texts[-1]

    spans = [span for group in groups for span in iter_target_spans(group)]
    indices = [i for i, x in enumerate(messages) if x["role"] == "assistant" and x.get("weight", 1)]
    for index, (prefix_ids, target_ids) in zip(indices, spans, strict=True):
        assert prefix_ids == tokenizer.tokenize_prompt(messages[:index], max_new_tokens=1)
        target = decode(target_ids)
        assert set(WORD.findall(target)) == set(WORD.findall(str(messages[index])))
        assert target_ids[-1] in tokenizer.stop_token_ids
        assert not tokenizer.stop_token_ids.intersection(target_ids[:-1])
        assert not re.search(r"<think>\s*(</think>\s*)?<think>", decode(prefix_ids) + target)


@pytest.mark.parametrize("reasoning", ["", "Seven plus seven."])
@pytest.mark.parametrize("finished", [True, False])
def test_decode_response_inverts_tokenize_for_policy(
    load_trl_template, trl_template_name, reasoning, finished
):
    response = Response.from_message({"content": "14", "reasoning_content": reasoning})
    response = response._replace(details=type(response.details)(reasoning, (), finished))
    try:
        tokenizer = load_trl_template(trl_template_name)
        group = tokenizer.tokenize_for_policy("Double 7.", [response])
    except InputError as error:
        assert "disables" in str(error) or trl_template_name.startswith(VISION_ONLY_TEMPLATES)
        return
    assert tokenizer.decode_response("Double 7.", group.prompt, group.responses[0]) == response


def test_tokenize_for_scoring_keeps_all_content_and_equals_the_saved_template(
    load_trl_template, trl_template_name
):
    messages = create_conversation(has_system=True, turns=[PLAIN_TURN] * 2)
    try:
        tokenizer = load_trl_template(trl_template_name, usage="new_reward_model")
        group = tokenizer.tokenize_for_scoring(messages[:-1], [messages[-1]["content"]])
    except InputError as error:
        assert trl_template_name.startswith(VISION_ONLY_TEMPLATES) or "rejects" in str(error)
        return
    token_ids = group.prompt + group.responses[0]
    assert WORD.findall(tokenizer.tokenizer.decode(token_ids)) == WORD.findall(str(messages))
    assert token_ids == tokenizer.tokenizer.apply_chat_template(messages, return_dict=False)
