"""Reward models and classifiers as rewards: input encoding, labels and truncation."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from model_families import create_encoder_tokenizer, save_checkpoint
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.modeling.pair_tokenizer import PairTokenizer
from rlhf.lm.rewards import WeightedRewards, load_reward
from rlhf_data import InputError, Response, ResponseDetails

pytestmark = pytest.mark.usefixtures("cpu", "float32")

TEXTS = st.text("abc \n", min_size=1, max_size=30)


@torch.no_grad()
def compute_plain_logits(path, *texts):
    inputs = AutoTokenizer.from_pretrained(path)(*texts, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(path)(**inputs).logits[0]


@pytest.mark.parametrize("family", ["bert", "roberta"])
@given(prompt=TEXTS, response=st.text("abc ", min_size=1, max_size=15))
def test_pair_tokenizer_equals_left_truncation_of_the_first_segment(family, prompt, response):
    tokenizer = create_encoder_tokenizer(family)
    pair_tokenizer = PairTokenizer(tokenizer, 20, joins_strings=False)
    group = pair_tokenizer.tokenize_for_scoring(prompt, [response], force_fit=True)
    tokenizer.truncation_side = "left"
    expected = tokenizer(prompt, response, truncation="only_first", max_length=20)
    assert group.prompt + group.responses[0] == expected["input_ids"]
    type_ids = pair_tokenizer.get_token_type_ids(len(group.prompt), len(group.responses[0]))
    assert type_ids == expected.get("token_type_ids")
    is_too_long = len(tokenizer(prompt, response)["input_ids"]) > 20
    assert pair_tokenizer.truncation_counts == ({"prompts": 1} if is_too_long else {})


def test_pair_tokenizer_drops_old_turns_and_refuses_what_is_still_too_long():
    tokenizer = create_encoder_tokenizer("bert")
    pair_tokenizer = PairTokenizer(tokenizer, 16, joins_strings=False)
    turns = [("system", "Rule"), ("user", "Old"), ("assistant", "Reply"), ("user", "New")]
    prompt = [{"role": role, "content": content} for role, content in turns]
    group = pair_tokenizer.tokenize_for_scoring(prompt, ["Yes", "No"])
    assert group.prompt + group.responses[1] == tokenizer("Rule\n\nNew", "No")["input_ids"]
    with pytest.raises(UnusableRowError, match="longer than 16 tokens"):
        pair_tokenizer.tokenize_for_scoring(prompt, ["A long response"])
    assert pair_tokenizer.truncation_counts == {"prompts": 1}


@pytest.mark.parametrize("num_labels", [1, 2])
def test_classifier_reward_truncates_the_prompt_first_and_counts_it(tmp_path, num_labels):
    """RoBERTa has 34 position embeddings here, of which 32 are usable."""
    path, long_text = save_checkpoint(tmp_path, "roberta", num_labels), "0123456789" * 5
    rewards = WeightedRewards([path], exact=True)
    scores = rewards.compute_rewards([long_text, "Why?", "Why?"], ["Yes.", long_text, "No"]).total
    if num_labels == 1:
        rows = [(long_text[-24:], "Yes."), ("hy?", long_text[:25]), ("Why?", "No")]
    else:
        rows = [(long_text[-26:] + "Yes.",), ("hy?" + long_text[:27],), ("Why?No",)]
    logits = torch.stack([compute_plain_logits(path, *row) for row in rows])
    expected = logits[:, 0] if num_labels == 1 else logits[:, 1] - logits[:, 0]
    assert scores == pytest.approx(expected.tolist(), abs=1e-4)
    assert rewards.truncation_counts == {"prompts": 2, "responses": 1}


@pytest.mark.parametrize("problem_type", [None, "multi_label_classification"])
def test_classifier_reward_is_the_log_odds_of_the_label(tmp_path, problem_type):
    path = save_checkpoint(tmp_path, "bert", 3, problem_type=problem_type)
    with pytest.raises(InputError, match="LABEL_0, LABEL_1, LABEL_2"):
        load_reward(path)
    prompts = ["Hel", [{"role": "user", "content": "Hi"}]]
    scores = load_reward(path, "LABEL_1", exact=True)(prompts, ["lo", "Hello"])
    logits = torch.stack([compute_plain_logits(path, *row) for row in [["Hello"], ["Hi", "Hello"]]])
    probabilities = logits.sigmoid() if problem_type else logits.softmax(-1)
    assert scores == pytest.approx(probabilities[:, 1].logit().tolist(), abs=1e-4)


@pytest.mark.parametrize("pad_token_id", [None, 1])
def test_classifier_reward_applies_the_chat_template_of_a_decoder(tmp_path, pad_token_id):
    path = save_checkpoint(tmp_path, "llama", 2, pad_token_id=pad_token_id)
    scores = load_reward(path, exact=True)(["Hi"] * 2, ["Yes", "No"])
    for response, score in zip(["Yes", "No"], scores, strict=True):
        logits = compute_plain_logits(path, f"u:Hi</s>\na:{response}</s>\n")
        assert score == pytest.approx((logits[1] - logits[0]).item(), abs=1e-4)


def test_scalar_head_reward_reads_the_whole_turn_and_always_fits(tmp_path):
    path = save_checkpoint(tmp_path, "llama", 1, max_position_embeddings=64)
    reward = load_reward(path, exact=True)
    responses = ["4", Response("4", ResponseDetails(reasoning="Hm.")), "4" * 99]
    scores = reward(["Add."] * 3, responses)
    assert scores[0] == pytest.approx(reward(["Add."], ["4"])[0], abs=1e-5)
    assert abs(scores[0] - scores[1]) > 1e-3 and reward.truncation_counts["responses"] == 1


@pytest.mark.slow
@pytest.mark.network
def test_load_reward_matches_a_published_cross_encoder():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    query, passages = "Where do owls nest?", ["Owls nest in hollow trees.", "Bread needs yeast."]
    expected = [compute_plain_logits(name, query, passage).item() for passage in passages]
    scores = load_reward(name, exact=True)([query] * 2, passages)
    assert scores == pytest.approx(expected, abs=1e-3) and scores[0] > 0 > scores[1]
