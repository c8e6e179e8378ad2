import math
import re
import shutil
from dataclasses import replace
from datetime import date
from importlib.resources import files

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, T5Config

from rlhf.judging.interface import JudgePrompt
from rlhf.lm.judge.local import LocalJudge
from rlhf.lm.judge.pairwise import label
from rlhf.lm.judge.rating import RatingReward, compute_expected_rating
from rlhf_data import Query

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def get_model_path(tiny_model_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("t5")
    torch.manual_seed(0)
    sizes = {"vocab_size": 300, "d_model": 16, "d_kv": 4, "d_ff": 16, "num_heads": 2}
    config = T5Config(**sizes, num_layers=3, num_decoder_layers=2, decoder_start_token_id=0)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(directory)
    AutoTokenizer.from_pretrained(tiny_model_path("gpt2")).save_pretrained(directory)
    return lambda name: (
        {"t5": str(directory), HUB_MODEL: HUB_MODEL}.get(name) or tiny_model_path(name)
    )


@torch.no_grad()
def run_plain_model(path, prompt, is_seq2seq):
    """Return the log-probabilities of "1" and "2", and the last token's state at each layer."""
    tokenizer = AutoTokenizer.from_pretrained(path)
    if is_seq2seq:
        inputs = tokenizer(prompt.text, return_tensors="pt")
        inputs["decoder_input_ids"] = torch.tensor([[0]])
    else:
        messages = [{"role": "user", "content": prompt.body}]
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        text += f"{'' if text[-1].isspace() else ' '}{prompt.ending} "
        inputs = tokenizer(text, add_special_tokens=False, return_tensors="pt")
    model_class = AutoModelForSeq2SeqLM if is_seq2seq else AutoModelForCausalLM
    output = model_class.from_pretrained(path, dtype="float32")(**inputs, output_hidden_states=True)
    token_ids = [tokenizer(digit, add_special_tokens=False).input_ids[0] for digit in "12"]
    states = output.decoder_hidden_states if is_seq2seq else output.hidden_states
    return output.logits[0, -1].log_softmax(-1)[token_ids].tolist(), torch.cat(states)[:, -1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["llama", "bloom", "t5", pytest.param(HUB_MODEL, marks=pytest.mark.network)]
)
def test_local_judge_matches_plain_transformers(name, get_model_path, instructions):
    judge = LocalJudge(get_model_path(name), exact=True)
    capital = Query(("Paris.", "A fish."), "Capital of France?")
    queries = [capital, Query(("4", "Five"), "2 + 2?"), replace(capital, items=capital.items[::-1])]
    results = label(judge, queries, instructions)
    assert results[2].comparisons[0].p == pytest.approx(1 - results[0].comparisons[0].p, abs=1e-4)

    prompt = instructions.build_pairwise_prompt("2 + 2?", "Five", "4")
    expected_logits, expected_states = run_plain_model(judge.name, prompt, name == "t5")
    order = results[1].audit["orders"][1]
    assert order["logits"] == pytest.approx(expected_logits, abs=1e-3)
    assert order["label_mass"] == pytest.approx(sum(map(math.exp, expected_logits)), rel=1e-2)
    features, _ = judge.compute_features([prompt, JudgePrompt("Another prompt.", "It is")])
    assert judge.feature_layers[-1] == len(expected_states) - 1
    torch.testing.assert_close(
        features["hidden_states"], expected_states[judge.feature_layers], atol=1e-2, rtol=1e-3
    )

    (result,) = label(judge, [capital], replace(instructions, rationale_tokens=2))
    assert all(isinstance(order["rationale"], str) for order in result.audit["orders"])


@pytest.fixture
def render_judge_prompt(tiny_model_path, tmp_path):
    """Return the text that a local judge reads under one of TRL's chat templates."""

    def render_text(template_name, **options):
        directory = shutil.copytree(tiny_model_path(), tmp_path / template_name)
        tokenizer = AutoTokenizer.from_pretrained(directory)
        template_path = files("trl") / "chat_templates" / f"{template_name}.jinja"
        tokenizer.chat_template = template_path.read_text("utf-8")
        tokenizer.add_tokens(re.findall(r"<\|\w+\|>", tokenizer.chat_template), special_tokens=True)
        tokenizer.save_pretrained(directory)
        backend = LocalJudge(str(directory), **options).backend
        (encoded,) = backend.encode_answers(JudgePrompt("Compare.", "The winner is"), [""])
        return backend.tokenizer.decode(encoded.prompt_ids)

    return render_text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template_name", "expected_marker"),
    [
        ("deepseek_r1_distill", "</think>"),
        ("qwen3", "</think>"),
        ("qwen3_thinking_2507", "</think>"),
        ("olmo3_think", "</think>"),
        ("gptoss", "<|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_local_judge_reads_the_label_in_a_reasoning_models_reply(
    template_name, expected_marker, render_judge_prompt
):
    text = render_judge_prompt(template_name)
    assert text.endswith("The winner is")
    assert text.removesuffix("The winner is").rstrip().endswith(expected_marker)


@pytest.mark.slow
def test_local_judge_prints_the_given_template_date(render_judge_prompt):
    assert "2020-02-03" in render_judge_prompt("gptoss", template_date=date(2020, 2, 3))


def test_compute_expected_rating_spans_minus_1_to_1():
    probabilities = torch.zeros(3, 10)
    probabilities[0, 0], probabilities[1, 9], probabilities[2, [3, 6]] = 0.2, 0.01, 0.1
    assert compute_expected_rating(probabilities).tolist() == pytest.approx([-1, 1, 0], abs=1e-6)


def test_rating_reward_does_not_count_a_split_10_as_1(tiny_model_path, monkeypatch):
    reward = RatingReward(tiny_model_path())
    log_probs = reward.judge.compute_log_probs([JudgePrompt("Rate.", "I say")], ["1", "10", "2"])
    assert reward.is_one_prefix_of_ten and log_probs[0, 1] < log_probs[0, 0] - 2
    certain_ten = torch.tensor([[0.0] + [-50] * 8 + [0]])
    monkeypatch.setattr(reward.judge, "compute_log_probs", lambda *_: certain_ten)
    assert reward(["p"], ["r"]) == pytest.approx([1])
