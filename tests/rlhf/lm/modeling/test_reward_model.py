"""Reward models give plain transformers' scores, or are refused."""

import json

import pytest
import torch
import transformers
from model_families import ENCODERS, perturb_trainable_parameters, save_checkpoint
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.modeling_layers import GenericForSequenceClassification

from rlhf.lm.config import RewardConfig
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.reward import train_reward_model
from rlhf.lm.rewards import load_reward
from rlhf_data import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cpu", "float32")]

PROMPT = [{"role": "user", "content": "Why?"}]
RESPONSES = ["Because.", "No", "It depends."]


def compute_scores(reward, prompt=PROMPT, responses=RESPONSES):
    group = reward.prompt_tokenizer.tokenize_for_scoring(prompt, responses)
    return reward.compute_scores([group], exact=True)


@torch.no_grad()
def compute_plain_scores(path, model=None):
    """Score `RESPONSES` one at a time, with transformers alone."""
    model = model or AutoModelForSequenceClassification.from_pretrained(path)
    tokenizer, scores = AutoTokenizer.from_pretrained(path), []
    for response in RESPONSES:
        if tokenizer.chat_template:
            messages = [*PROMPT, {"role": "assistant", "content": response}]
            inputs = tokenizer.apply_chat_template(messages, return_tensors="pt")
        else:
            inputs = tokenizer("Why?", response, return_tensors="pt")
        scores.append(model(**inputs).logits.item())
    return pytest.approx(scores, abs=1e-4)


def train_and_save(path, directory, lora=None):
    reward = RewardModel(path)
    assert compute_scores(reward).tolist() == [0, 0, 0]
    reward.prepare_for_training(lora)
    perturb_trainable_parameters(reward.model)
    scores = compute_scores(reward)
    (scores[0] - scores[1]).backward()
    assert reward.head_parameters[0].grad.any() and scores.std() > 1e-3
    reward.save(directory, center=0.25)
    return scores.tolist()


@pytest.mark.parametrize("pad_token_id", [None, 1, 200])
def test_reward_model_pools_by_the_pad_token_of_its_config(tmp_path, pad_token_id):
    path = save_checkpoint(tmp_path, "llama", num_labels=1, pad_token_id=pad_token_id)
    tokenizer = AutoTokenizer.from_pretrained(path, pad_token="<s>")
    tokenizer.chat_template = tokenizer.chat_template.replace("\n", "")  # The text ends with EOS.
    tokenizer.save_pretrained(path)
    assert compute_scores(RewardModel(path)).tolist() == compute_plain_scores(path)


@pytest.mark.parametrize("architecture", ["LlamaForSequenceClassification", "LlamaRewardModel"])
@pytest.mark.parametrize("load", [RewardModel, load_reward])
def test_reward_model_rejects_a_head_stored_under_another_name(tmp_path, architecture, load):
    path = save_checkpoint(tmp_path, "llama", num_labels=1)
    weights = load_file(tmp_path / "model.safetensors")
    weights["value_head.weight"] = weights.pop("score.weight")
    save_file(weights, tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"architectures": [architecture]}))
    with pytest.raises(InputError, match=r"no score\.weight, and its value_head\.weight"):
        load(path)


@pytest.mark.parametrize("lora", [None, LoraOptions(rank=2)])
@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "roberta", "distilbert"])
def test_reward_model_export_gives_the_same_scores_in_transformers(tmp_path, family, lora):
    base = save_checkpoint(tmp_path / "base", family, dtype=torch.bfloat16)
    scores = train_and_save(base, tmp_path / "model", lora)
    assert scores == compute_plain_scores(tmp_path / "model")
    for name in ["model", "adapter"] if lora else ["model"]:
        reward = load_reward(str(tmp_path / name), exact=True)
        assert reward([PROMPT] * 3, RESPONSES) == pytest.approx(scores, abs=1e-4)
        assert reward.center == 0.25
    if lora:
        pad_token_id = reward.model.model.config.pad_token_id
        model = AutoModelForSequenceClassification.from_pretrained(
            base, num_labels=1, dtype=torch.float32, pad_token_id=pad_token_id
        )
        adapted = PeftModel.from_pretrained(model, tmp_path / "adapter")
        assert scores == compute_plain_scores(tmp_path / "adapter", adapted)


@pytest.mark.parametrize("lora", [None, LoraOptions(rank=2)])
@pytest.mark.parametrize(
    "family", ["granite", "cohere", "lfm2", "gemma4_text", "llama4_text", "mamba"]
)
def test_reward_model_trains_a_family_that_has_no_classification_class(tmp_path, family, lora):
    scores = train_and_save(save_checkpoint(tmp_path / "base", family), tmp_path / "model", lora)
    reloaded = RewardModel(str(tmp_path / ("adapter" if lora else "model")))
    assert compute_scores(reloaded).tolist() == pytest.approx(scores, abs=1e-4)

    backbone = transformers.AutoModel.from_pretrained(tmp_path / "model")
    head = load_file(tmp_path / "model" / "model.safetensors")["score.weight"]
    messages = [*PROMPT, {"role": "assistant", "content": RESPONSES[0]}]
    inputs = reloaded.prompt_tokenizer.tokenizer.apply_chat_template(messages, return_tensors="pt")
    score = head @ backbone(**inputs).last_hidden_state[0, -1]
    assert score.item() == pytest.approx(scores[0], abs=1e-4)


def test_reward_model_export_loads_in_a_class_defined_by_the_user(tmp_path):
    class Classifier(GenericForSequenceClassification, transformers.GranitePreTrainedModel):
        pass

    scores = train_and_save(save_checkpoint(tmp_path / "base", "granite"), tmp_path / "model")
    model = Classifier.from_pretrained(tmp_path / "model")
    assert scores == compute_plain_scores(tmp_path / "model", model)


def test_reward_model_trains_from_a_multimodal_checkpoint(tmp_path):
    text_path = save_checkpoint(tmp_path / "base", "gemma4_text")
    config = transformers.Gemma4Config(
        text_config=transformers.AutoConfig.from_pretrained(text_path)
    )
    transformers.Gemma4ForConditionalGeneration(config).save_pretrained(text_path)
    scores = train_and_save(text_path, tmp_path / "model")
    reloaded = RewardModel(str(tmp_path / "model"))
    assert compute_scores(reloaded).tolist() == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("family", ["llama", "distilbert"])
def test_reward_model_replaces_the_head_of_a_two_label_classifier(tmp_path, family):
    base = save_checkpoint(tmp_path / "base", family, num_labels=2)
    scores = train_and_save(base, tmp_path / "model", LoraOptions(rank=2))
    assert scores == compute_plain_scores(tmp_path / "model")
    reloaded = RewardModel(str(tmp_path / "adapter"))
    assert compute_scores(reloaded).tolist() == pytest.approx(scores, abs=1e-4)


def test_reward_model_export_loads_if_the_pad_token_has_no_embedding(tmp_path):
    base = save_checkpoint(tmp_path / "base", "llama")
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(base)
    assert train_and_save(base, tmp_path / "model") == compute_plain_scores(tmp_path / "model")
    assert AutoTokenizer.from_pretrained(tmp_path / "model").pad_token == "</s>"


def test_reward_model_loads_an_export_whose_pad_token_id_is_out_of_range(tmp_path):
    path = save_checkpoint(tmp_path, "llama", num_labels=1)
    expected = compute_plain_scores(path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"pad_token_id": 263}))
    assert compute_scores(RewardModel(path)).tolist() == expected


@pytest.mark.parametrize("family", ENCODERS)
def test_reward_model_encodes_a_string_prompt_as_a_pair(tmp_path, family):
    path = save_checkpoint(tmp_path, family, num_labels=1)
    assert compute_scores(RewardModel(path), "Why?").tolist() == compute_plain_scores(path)


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_reward_model_exact_scores_match_the_export_with_bfloat16(tmp_path, monkeypatch, family):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    base = save_checkpoint(tmp_path / "base", family)
    scores = train_and_save(base, tmp_path / "model", LoraOptions(rank=2))
    assert scores == compute_plain_scores(tmp_path / "model")
    fast_scores = load_reward(str(tmp_path / "model"))([PROMPT] * 3, RESPONSES)
    assert fast_scores == pytest.approx(scores, abs=0.05)


@pytest.mark.parametrize(("family", "lora"), [("distilbert", False), ("roberta", True)])
def test_train_reward_model_recovers_a_planted_reward_with_an_encoder(
    synthetic_preferences_path, tmp_path, family, lora
):
    base = save_checkpoint(tmp_path / "base", family, initializer_range=0.1)
    config = RewardConfig(
        model=base,
        data=synthetic_preferences_path,
        out=tmp_path / "run",
        epochs=4,
        learning_rate=2e-3,
        lora=lora,
    )
    assert train_reward_model(config)["accuracy"] > 0.85
    scores = load_reward(str(config.out))(["q"] * 3, ["+++x+", "+-x+-", "-x-x-"])
    assert scores == sorted(scores, reverse=True)
