"""SFT, reward models and DPO, end to end on tiny models."""

import json
from dataclasses import replace

import pytest
from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, GenerationConfig

from rlhf.lm import (
    DPOConfig,
    RewardConfig,
    SFTConfig,
    load_reward,
    train_dpo,
    train_reward_model,
    train_sft,
)
from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.lm.generation.responses import generate_responses
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.runs.files import read_metrics
from rlhf_data import InputError, Response

pytestmark = pytest.mark.slow

DIALOGUE = [{"role": "user", "content": "q"}]
PAIRS = [{"prompt": f"p{number}", "chosen": "a", "rejected": "b"} for number in range(40)]


def generate_greedily(model, prompt):
    policy = CausalLMPolicy(str(model))
    prompts = [TokenizedPrompt(prompt, policy.prompt_tokenizer.tokenize_prompt(prompt, 10), {})]
    return generate_responses(policy, prompts, 10, temperature=0).flat_responses[0]


@pytest.mark.parametrize(("shape", "lora"), [("gpt2", False), ("llama", True)])
def test_train_reward_model_recovers_a_planted_reward_and_exports_it(
    tiny_model_path, synthetic_preferences_path, tmp_path, shape, lora
):
    config = RewardConfig(
        model=tiny_model_path(shape),
        data=synthetic_preferences_path,
        out=tmp_path / "run",
        epochs=5,
        held_out=0.25,
        learning_rate=1e-2 if lora else 2e-3,
        lora=lora,
    )
    assert train_reward_model(config)["accuracy"] > 0.85
    assert read_metrics(config.out)[0]["loss"] == pytest.approx(0.6931, abs=1e-3)
    plain = AutoModelForSequenceClassification.from_pretrained(config.out / "model")
    tokenizer = AutoTokenizer.from_pretrained(config.out / "model")
    responses = ["+++x+", "+-x+-", "-x-x-"]
    chats = [[*DIALOGUE, {"role": "assistant", "content": text}] for text in responses]
    expected = [
        plain(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item()
        for chat in chats
    ]
    scores = load_reward(str(config.out), exact=True)([DIALOGUE] * 3, responses)
    assert scores == pytest.approx(expected, abs=1e-3)
    assert expected == sorted(expected, reverse=True)


@pytest.mark.parametrize(
    "flags",
    [
        {"learning_rate": 2e-3},
        {"learning_rate": 2e-2, "lora": True},
        {"learning_rate": 2e-3, "length_normalize": True, "beta": 1.0, "sft_weight": 0.1},
    ],
)
def test_train_dpo_learns_a_planted_preference(
    tiny_model_path, synthetic_preferences_path, tmp_path, flags
):
    out = tmp_path / "run"
    summary = train_dpo(
        DPOConfig(
            model=tiny_model_path(),
            data=synthetic_preferences_path,
            out=out,
            epochs=3,
            max_new_tokens=8,
            **flags,
        )
    )
    assert summary["accuracy"] > 0.85 and summary["kl"] > 0 and 0 <= summary["finished"] <= 1
    assert summary["margin"] > 0 and summary["chosen_log_prob"] > summary["rejected_log_prob"]
    lines = read_metrics(out)
    assert max(line.get("learning_rate", 0) for line in lines) == pytest.approx(
        flags["learning_rate"], rel=0.1
    )
    assert sum("held_out_loss" in line for line in lines) == 4


def test_train_dpo_scores_against_a_separate_reference(
    tiny_model_path, synthetic_preferences_path, tmp_path
):
    config = DPOConfig(
        model=tiny_model_path(),
        data=synthetic_preferences_path,
        out=tmp_path / "own",
        learning_rate=0,
        max_new_tokens=4,
    )
    own = train_dpo(config)
    other = train_dpo(
        replace(config, out=tmp_path / "other", reference_model=tiny_model_path("qwen3"))
    )
    assert own["loss"] == pytest.approx(0.6931, abs=1e-2) and own["kl"] < 1e-2
    assert abs(other["loss"] - 0.6931) > 1e-3 and other["kl"] > 0.1


@pytest.mark.parametrize(("shape", "lora"), [("gpt2", False), ("llama", True)])
def test_train_sft_learns_the_response_and_to_stop(tiny_model_path, tmp_path, shape, lora):
    rows = [{"prompt": f"q{number}:", "completion": "ok"} for number in range(80)]
    config = SFTConfig(
        model=tiny_model_path(shape),
        data=Dataset.from_list(rows) if lora else rows,
        out=tmp_path / "run",
        epochs=2,
        batch_size=4,
        lora=lora,
        learning_rate=2e-2 if lora else 1e-2,
    )
    summary = train_sft(config)
    assert summary["loss"] < summary["loss_before"] - 2
    assert generate_greedily(config.out, "q7:") == Response("ok")


def test_train_sft_makes_a_base_model_stop_at_its_templates_end_token(
    tiny_model_path, write_jsonl, tmp_path
):
    policy = CausalLMPolicy(tiny_model_path())
    tokenizer = policy.prompt_tokenizer.tokenizer
    tokenizer.add_tokens(["~"], special_tokens=True)
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ eos_token }}", "~")
    policy.save(tmp_path / "base")
    data = write_jsonl([{"prompt": f"q{number}", "completion": "Yes."} for number in range(80)])
    out = tmp_path / "run"
    flags = {"epochs": 3, "batch_size": 4, "learning_rate": 1e-2}
    train_sft(SFTConfig(model=str(tmp_path / "base"), data=data, out=out, **flags))
    assert generate_greedily(out, "q7") == Response("Yes.")
    stop_ids = GenerationConfig.from_pretrained(out / "model").eos_token_id
    assert tokenizer.convert_tokens_to_ids("~") in stop_ids


@pytest.mark.parametrize(("prompt_format", "expected"), [("text", "text"), ("auto", "chat")])
def test_export_records_its_prompt_format(tiny_model_path, tmp_path, prompt_format, expected):
    config = SFTConfig(
        model=tiny_model_path(), data=PAIRS, out=tmp_path / "run", prompt_format=prompt_format
    )
    train_sft(config)
    assert CausalLMPolicy(str(config.out)).prompt_tokenizer.prompt_format == expected


def test_train_reward_model_saves_the_best_checkpoint_when_it_overfits(
    tiny_model_path, tmp_path, float32
):
    """The held-out labels are the reverse of the training labels, so every step does harm."""
    held_out = [{"prompt": f"h{number}", "chosen": "b", "rejected": "a"} for number in range(16)]
    out = tmp_path / "run"
    summary = train_reward_model(
        RewardConfig(
            model=tiny_model_path(),
            data=PAIRS,
            eval_data=held_out,
            out=out,
            epochs=4,
            learning_rate=1e-3,
        )
    )
    losses = {x["step"]: x["held_out_loss"] for x in read_metrics(out) if "held_out_loss" in x}
    assert list(losses) == [5, 10, 15, 20] and summary["best_step"] == 5
    assert summary["loss"] == pytest.approx(losses[5]) and losses[5] < losses[20]
    scores = load_reward(str(out), exact=True)(["h0", "h0"], ["b", "a"])
    assert scores[0] - scores[1] == pytest.approx(summary["margin"], rel=0.3)
    assert not (out / "best.safetensors").exists()


def test_summary_counts_the_rows_set_aside_by_reason(
    tiny_model_path, write_jsonl, tmp_path, capsys
):
    rows = [
        *PAIRS,
        {"prompt": "long", "chosen": "x" * 100, "rejected": "y"},
        {"prompt": "no response", "chosen": "a"},
    ]
    config = RewardConfig(
        model=tiny_model_path(),
        data=(write_jsonl(rows), write_jsonl(PAIRS[:3], "more.jsonl")),
        eval_data=[PAIRS[0] | {"prompt": " p0 "}],
        out=tmp_path / "run",
        max_length=64,
    )
    data = train_reward_model(config)["data"]
    assert (data["read"], data["used"], sum(data["set_aside"].values())) == (46, 42, 4)
    assert data["set_aside"]["its prompt is in --eval-data"] == 2
    assert "longer than 64 tokens (see --max-length): row 41" in capsys.readouterr().out


def test_train_reward_model_refuses_to_resume_on_changed_data(
    tiny_model_path, synthetic_preferences_path, write_jsonl, tmp_path
):
    config = RewardConfig(
        model=tiny_model_path(),
        data=synthetic_preferences_path,
        out=tmp_path / "run",
        batch_size=200,
    )
    train_reward_model(config)
    (config.out / "summary.json").unlink()
    write_jsonl(PAIRS)
    with pytest.raises(InputError, match="data"):
        train_reward_model(replace(config, resume=True))


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        (PAIRS, {"model": "/no/such/model"}, "cannot load the model"),
        ([{"left": "a", "right": "b"}], {}, "left"),
        ([], {}, "empty|no row"),
        ([{"prompt": "p"}], {}, "no comparison"),
        (PAIRS, {"max_length": 4}, "longer than 4 tokens"),
        (PAIRS, {"learning_rate": 1e38}, "--learning-rate"),
        (PAIRS, {"noise": 1}, "--noise"),
        (PAIRS, {"epochs": 10**9}, "--epochs"),
        (PAIRS, {"lora_rank": 4}, "need --lora"),
        (PAIRS, {"chat_template_kwargs": "enable_thinking"}, "JSON object"),
    ],
)
def test_train_reward_model_refuses_bad_input_before_training(
    tiny_model_path, write_jsonl, tmp_path, rows, flags, cause
):
    flags = {"model": tiny_model_path(), "data": write_jsonl(rows), "out": tmp_path / "run"} | flags
    with pytest.raises(InputError, match=cause):
        train_reward_model(RewardConfig(**flags))
    assert not (tmp_path / "run").exists()


def test_without_rater_excludes_that_raters_labels(tiny_model_path, write_jsonl, tmp_path):
    ranking = {"responses": ["a", "b"], "comparisons": [[0, 1, 1]]}
    rows = [ranking | {"prompt": f"p{n}", "labeller": f"script-{n % 2}"} for n in range(6)]
    config = RewardConfig(
        model=tiny_model_path(),
        data=write_jsonl(rows),
        out=tmp_path / "run",
        held_out=0,
        without_rater=("script-1",),
    )
    train_reward_model(config)
    assert json.loads((config.out / "summary.json").read_text())["training_prompts"] == 3
    averaged = write_jsonl([row | {"labeller": "script-0, script-1"} for row in rows])
    with pytest.raises(InputError, match="cannot remove one vote"):
        train_reward_model(replace(config, data=averaged, out=tmp_path / "averaged"))
