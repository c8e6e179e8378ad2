import re
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import create_tokenizer

from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.model_defaults import resolve_options
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.data.prompt_tokenizer import PromptTokenizer
from rlhf_data import Example, InputError, Response, ResponseDetails
from rlhf_data.sources import read_rows

BOS, EOS = 0, 1
TEXTS = st.text("Helo é\n", max_size=12)
UNFINISHED = ResponseDetails(finished=False)
WEATHER_CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Forecasts.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}


def create_prompt_tokenizer(has_chat_template=True, **options):
    options = RenderOptions(**{"max_length": 256} | options)
    return PromptTokenizer(create_tokenizer(has_chat_template), options)


def create_messages(*contents, system=None):
    roles = ["user", "assistant"] * len(contents)
    turns = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def decode_group(prompt_tokenizer, group):
    """Return the group's prompt, and the targets of its first response."""
    decode, response = prompt_tokenizer.tokenizer.decode, group.responses[0]
    return decode(group.prompt), decode([response[i] for i in group.get_target_offsets(response)])


def render_turn(prompt_tokenizer, prompt, response):
    return decode_group(prompt_tokenizer, prompt_tokenizer.tokenize_for_policy(prompt, [response]))


@pytest.fixture(scope="module")
def text_tokenizer():
    return create_prompt_tokenizer(has_chat_template=False)


@pytest.mark.parametrize(
    ("has_chat_template", "prompt_format", "expected"),
    [
        (True, "auto", ("<s>u:Name a fruit.</s>\na:", "Pear.</s>")),
        (True, "text", ("<s>Name a fruit.", "Pear.</s>")),
        (False, "auto", ("Name a fruit.", "Pear.</s>")),
        (False, "chat", ("<s>User: Name a fruit.\n\nAssistant:", " Pear.</s>")),
    ],
)
def test_prompt_format_decides_how_a_string_is_rendered(has_chat_template, prompt_format, expected):
    tokenizer = create_prompt_tokenizer(has_chat_template, prompt_format=prompt_format)
    assert render_turn(tokenizer, "Name a fruit.", "Pear.") == expected
    assert tokenizer.tokenizer.decode(tokenizer.tokenize_prompt("Name a fruit.", 8)) == expected[0]


def test_adapt_to_records_renders_every_row_of_a_mixed_source_as_chat():
    tokenizer = create_prompt_tokenizer(has_chat_template=False)
    tokenizer.adapt_to_records([Example("Hi"), Example(create_messages("Hi", system="Be brief."))])
    assert render_turn(tokenizer, "Hi", "a") == render_turn(tokenizer, create_messages("Hi"), "a")


@pytest.mark.parametrize("prompt_format", ["auto", "text"])
@pytest.mark.parametrize("response", ["Yes.", "Yes.</s>", "Yes.</s>\n"])
def test_templated_string_has_one_start_token_and_one_end_token(prompt_format, response):
    tokenizer = create_prompt_tokenizer(prompt_format=prompt_format)
    prompt = "<s>u:Full?</s>\na:"
    assert render_turn(tokenizer, prompt, response) == (prompt, "Yes.</s>")
    group = tokenizer.tokenize_for_scoring(prompt, [response])
    assert group.prompt.count(BOS) == 1 and group.responses[0].count(EOS) == 1


@given(TEXTS, st.lists(TEXTS, min_size=1, max_size=3))
def test_text_format_gives_the_tokens_of_the_whole_text(text_tokenizer, prompt, responses):
    group = text_tokenizer.tokenize_for_scoring(prompt, responses)
    for text, token_ids in zip(responses, group.responses, strict=True):
        expected = [*text_tokenizer.tokenizer(prompt + text)["input_ids"], EOS]
        assert group.prompt + token_ids == expected and token_ids[-1] == EOS


def test_token_that_spans_the_join_has_a_token_to_be_predicted_from(text_tokenizer):
    group = text_tokenizer.tokenize_for_policy("Hel", ["lo", ""])
    assert group.prompt == [BOS]
    assert text_tokenizer.tokenizer.batch_decode(group.responses) == ["Hello</s>", "Hel</s>"]


def test_chat_prefix_keeps_its_tokens_when_a_merge_would_span_the_join():
    inner = create_tokenizer(has_chat_template=True)
    inner.chat_template = inner.chat_template.replace("m.role[0] }}:", "m.role[0] }}:Hel")
    inner.chat_template = inner.chat_template.replace("'a:'", "'a:Hel'")
    tokenizer = PromptTokenizer(inner, RenderOptions(max_length=64))
    group = tokenizer.tokenize_for_policy("q", ["lo"])
    assert group.prompt == tokenizer.tokenize_prompt("q", 1)
    assert inner.decode(group.responses[0]) == "lo</s>"


@pytest.mark.parametrize("prompt_format", ["chat", "text"])
def test_unfinished_response_has_no_end_token(prompt_format):
    tokenizer = create_prompt_tokenizer(prompt_format=prompt_format)
    group = tokenizer.tokenize_for_policy("q", [Response("Yes, bu", UNFINISHED)])
    assert decode_group(tokenizer, group)[1] == "Yes, bu"
    response = tokenizer.decode_response("q", group.prompt, group.responses[0])
    assert response == Response("Yes, bu", UNFINISHED)


def test_tokenize_demonstration_trains_every_assistant_turn_but_those_of_weight_zero():
    tokenizer, messages = create_prompt_tokenizer(), create_messages("a", "1", "b", "2", "c")
    (group,) = tokenizer.tokenize_demonstration(messages, Response("3"))
    assert decode_group(tokenizer, group)[1] == "1</s>2</s>3</s>"
    messages[3]["weight"] = 0
    (group,) = tokenizer.tokenize_demonstration(messages, Response("3"))
    assert decode_group(tokenizer, group)[1] == "1</s>3</s>"


@pytest.mark.parametrize("template", ["qwen3", "deepseek_r1_distill", "smollm2", "olmo3_think"])
@pytest.mark.parametrize(
    "response",
    [Response("14", ResponseDetails("7 plus 7")), Response("<think>\n7 plus 7\n</think>\n\n14")],
)
def test_reasoning_is_trained(load_trl_template, template, response):
    prompt, target = render_turn(load_trl_template(template), "Double 7.", response)
    assert "<think>\n7 plus 7\n</think>\n\n14" in prompt + target and "7 plus 7" in target
    assert (prompt + target).count("<think>") == 1


def test_reasoning_is_refused_where_the_template_disables_it(load_trl_template):
    tokenizer = load_trl_template("qwen3", enable_thinking=False)
    assert render_turn(tokenizer, "q", "14")[1] == "14<|im_end|>"
    with pytest.raises(UnusableRowError, match="enable_thinking"):
        render_turn(tokenizer, "q", Response("14", ResponseDetails("7 plus 7")))


@pytest.mark.parametrize(
    ("template", "sampled", "expected"),
    [
        ("qwen3", "<think>\nWHY", Response("", ResponseDetails("WHY", finished=False))),
        ("deepseek_r1_distill", "WHY", Response("", ResponseDetails("WHY", finished=False))),
        (
            "gptoss",
            "<|channel|>analysis<|message|>WHY<|end|><|start|>assistant<|channel|>final<|message|>"
            "Yes.<|return|>",
            Response("Yes.", ResponseDetails("WHY")),
        ),
    ],
)
def test_decode_response_keeps_reasoning_and_reply_apart(
    load_trl_template, template, sampled, expected
):
    tokenizer = load_trl_template(template)
    token_ids = tokenizer.tokenizer(sampled, add_special_tokens=False)["input_ids"]
    assert tokenizer.decode_response("q", tokenizer.tokenize_prompt("q", 1), token_ids) == expected


@pytest.mark.parametrize("template", ["qwen2_5", "qwen3", "llama3_1", "gptoss", "mistral_nemo"])
def test_tools_calls_and_results_reach_the_template(load_trl_template, template):
    tokenizer = load_trl_template(template)
    messages = [
        {"role": "user", "content": "Rain?", "tools": [WEATHER_TOOL]},
        {"role": "assistant", "content": "", "tool_calls": [WEATHER_CALL]},
        {"role": "tool", "name": "weather", "content": "Drizzle"},
    ]
    groups = tokenizer.tokenize_demonstration(messages, Response("A little."))
    text = tokenizer.tokenizer.decode(groups[-1].prompt + groups[-1].responses[0])
    targets = "".join(decode_group(tokenizer, group)[1] for group in groups)
    assert "Forecasts." in text and "Drizzle" in text
    assert "Oslo" in targets and "A little." in targets and "Drizzle" not in targets


def test_decode_response_parses_a_tool_call(load_trl_template):
    tokenizer = load_trl_template("qwen3")
    prompt = [{"role": "user", "content": "Rain?", "tools": [WEATHER_TOOL]}]
    call = Response("", ResponseDetails("Look it up.", (WEATHER_CALL,)))
    group = tokenizer.tokenize_for_policy(prompt, [call])
    assert tokenizer.decode_response(prompt, group.prompt, group.responses[0]) == call


def test_tools_are_refused_where_the_template_drops_them(load_trl_template):
    prompt = [{"role": "user", "content": "Rain?", "tools": [WEATHER_TOOL]}]
    with pytest.raises(UnusableRowError, match="drops tool definitions"):
        load_trl_template("smollm2").tokenize_prompt(prompt, 1)


@pytest.mark.parametrize(
    "template", ["mistral_7b_v0_3", "mistral_nemo", "gemma4_v6", "olmo3_think", "nemotron_3_nano"]
)
def test_training_prefix_is_the_sampling_prefix(load_trl_template, template):
    tokenizer, prompt = load_trl_template(template), create_messages("Question", system="Rules")
    group = tokenizer.tokenize_for_policy(prompt, ["Yes."])
    prefix, target = decode_group(tokenizer, group)
    assert group.prompt == tokenizer.tokenize_prompt(prompt, 1)
    assert "Rules" in prefix and "Question" in prefix and "Question" not in target
    assert "Yes." in target and group.responses[0][-1] in tokenizer.stop_token_ids


@pytest.mark.parametrize("template", ["qwen2_5_base", "gemma3", "gptoss", "cohere2", "llama3"])
def test_stop_tokens_include_trls_end_of_turn_token(load_trl_template, template):
    from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

    tokenizer = load_trl_template(template)
    end_id = get_chat_template_end_of_turn_token_id(tokenizer.tokenizer)
    assert end_id != EOS and end_id in tokenizer.stop_token_ids
    assert tokenizer.tokenize_for_policy("q", ["Yes."]).responses[0][-1] == end_id


def test_template_that_loses_text_is_refused_at_start_up():
    inner = create_tokenizer(has_chat_template=True)
    inner.chat_template = "{{ messages[0].content }}"
    with pytest.raises(InputError, match="does not write messages' text"):
        PromptTokenizer(inner, RenderOptions(max_length=64))
    tokenizer = PromptTokenizer(inner, RenderOptions(max_length=64, prompt_format="text"))
    assert render_turn(tokenizer, "a", "b") == ("<s>a", "b</s>")


@pytest.mark.parametrize("template", ["llama3_2", "smollm3", "gptoss"])
def test_template_prints_the_given_date(load_trl_template, template):
    tokenizer = load_trl_template(template, template_date=date(2001, 2, 3))
    assert "2001" in render_turn(tokenizer, "q", "a")[0]


@pytest.mark.parametrize(
    ("template", "expected_end"),
    [
        ("deepseek_r1_distill", "<think>\n\n</think>\n\n"),
        ("qwen3", "<think>\n\n</think>\n\n"),
        ("gptoss", "<|channel|>final<|message|>"),
    ],
)
def test_render_reply_prefix_ends_where_the_reply_starts(load_trl_template, template, expected_end):
    assert (
        load_trl_template(template).render_reply_prefix(create_messages("q")).endswith(expected_end)
    )


@given(st.integers(1, 12), st.integers(28, 200))
def test_truncation_drops_the_fewest_whole_turns_and_keeps_the_system_message(turn_count, limit):
    tokenizer = create_prompt_tokenizer(max_length=limit)
    contents = [f"{role}{turn:02}" for turn in range(turn_count) for role in "QA"]
    prompt, _ = render_turn(tokenizer, create_messages(*contents[:-1], system="Rules"), "Yes")
    kept_count = min(turn_count, 1 + (limit - 23) // 14)  # A turn is 14 tokens, and the rest 23.
    kept = contents[-2 * kept_count : -1]
    turns = "".join(f"{'u' if text[0] == 'Q' else 'a'}:{text}</s>\n" for text in kept)
    assert prompt == f"<s>s:Rules</s>\n{turns}a:"
    assert tokenizer.truncation_counts.total() == (kept_count < turn_count)


def test_row_that_does_not_fit_is_refused_unless_a_reward_must_score_it():
    tokenizer = create_prompt_tokenizer(max_length=16, prompt_format="text")
    with pytest.raises(UnusableRowError, match="longer than 16 tokens"):
        tokenizer.tokenize_for_policy("abcdefghijklmnopqrst", ["Yes"])
    group = tokenizer.tokenize_for_scoring("abcdefghijklmnopqrst", ["Yes", "No"], force_fit=True)
    assert "".join(decode_group(tokenizer, group)) == "<s>jklmnopqrstYes</s>"
    assert tokenizer.truncation_counts == {"prompts": 1}


@pytest.mark.parametrize(
    ("shape", "max_length", "expected"),
    [("llama", None, 512), ("llama", 10_000, 512), ("mamba", None, 8192), ("mamba", 9000, 9000)],
)
def test_resolve_options_uses_the_models_limit_up_to_8192(
    tiny_model_path, shape, max_length, expected
):
    options = RenderOptions(max_length=max_length)
    assert (
        resolve_options(tiny_model_path(shape), create_tokenizer(True), options).max_length
        == expected
    )


def test_resolve_max_new_tokens_leaves_room_for_answers_and_prompts(load_trl_template):
    assert load_trl_template("smollm2").resolve_max_new_tokens(None) == 1024
    assert load_trl_template("qwen3").resolve_max_new_tokens(None) == 4096
    assert create_prompt_tokenizer(max_length=100).resolve_max_new_tokens(None) == 50
    with pytest.raises(InputError, match=r"--max-new-tokens \(100\)"):
        create_prompt_tokenizer(max_length=100).resolve_max_new_tokens(100)


@pytest.mark.parametrize(
    "template", ["gemma4", "gemma4_v2", "gemma4_v5", "gemma4_v7", "gemma4_v10"]
)
def test_gemma_4_reasoning_has_its_native_format(load_trl_template, template):
    tokenizer = load_trl_template(template, enable_thinking=True)
    response = Response("Yes.", ResponseDetails("WHY"))
    group = tokenizer.tokenize_for_policy("q", [response])
    target = decode_group(tokenizer, group)[1]
    assert re.fullmatch(r"<\|channel>thought\nWHY\n?<channel\|>Yes.<turn\|>", target)
    assert tokenizer.decode_response("q", group.prompt, group.responses[0]) == response


@pytest.mark.parametrize("template", ["mistral_7b_v0_3", "mistral_nemo"])
def test_new_reward_model_keeps_the_system_message_in_its_saved_template(
    load_trl_template, template
):
    tokenizer = load_trl_template(template, usage="new_reward_model")
    messages = create_messages("Question", "Yes.", system="Rules")
    text = "".join(decode_group(tokenizer, tokenizer.tokenize_for_scoring(messages[:2], ["Yes."])))
    assert "Rules\n\nQuestion" in text
    assert text == tokenizer.tokenizer.apply_chat_template(messages, tokenize=False)


def test_tokenize_for_scoring_counts_reasoning_that_the_template_omits(load_trl_template):
    tokenizer = load_trl_template("deepseek_r1_distill", usage="pretrained_reward_model")
    tokenizer.tokenize_for_scoring("q", [Response("a", ResponseDetails("WHY")), "b"])
    assert tokenizer.truncation_counts == {"reasoning blocks that the template omits": 1}


def test_pairs_of_whole_texts_stay_plain_text():
    tokenizer = create_prompt_tokenizer()
    (record,) = read_rows([{"chosen": "The film was fun.", "rejected": "The film was dull."}])
    tokenizer.adapt_to_records([record])
    expected = "<s>The film was", " fun.</s>"
    assert render_turn(tokenizer, record.query.prompt, record.query.items[0]) == expected


def test_question_that_quotes_the_assistant_header_is_templated(load_trl_template):
    prompt, _ = render_turn(load_trl_template("mistral_nemo"), "What does [/INST] mean?", "a")
    assert prompt == "<s>[INST]What does [/INST] mean?[/INST]"


def test_call_ids_that_the_template_rejects_are_renumbered(load_trl_template):
    messages = [
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": "", "tool_calls": [WEATHER_CALL | {"id": "call_abc"}]},
        {"role": "tool", "tool_call_id": "call_abc", "content": "Drizzle"},
    ]
    assert render_turn(load_trl_template("mistral_nemo"), messages, "a")[0].count("call00000") == 2


def test_tuple_of_messages_is_rendered_as_a_list_is():
    tokenizer, messages = create_prompt_tokenizer(), create_messages("a", "b", "c")
    assert render_turn(tokenizer, tuple(messages), "d") == render_turn(tokenizer, messages, "d")
