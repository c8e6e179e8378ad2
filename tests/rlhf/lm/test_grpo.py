from pathlib import Path

import pytest
import torch
from datasets import Dataset

from rlhf.lm import GRPOConfig, instruction_task, train_grpo
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.grpo import GRPO
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.training.online import Rollout
from rlhf.runs.files import read_metrics
from rlhf_data import InputError

GROUP_SIZE = 4


def count_matches(prompts, responses, alphabet):
    return [
        sum(x in letters for x in text) for text, letters in zip(responses, alphabet, strict=True)
    ]


def score_zero(prompts, responses):
    return [0.0] * len(responses)


def get_unpadded_rows(inputs, name):
    pairs = zip(inputs[f"{name}_ids"], inputs[f"{name}_mask"], strict=True)
    return [token_ids[mask.bool()].tolist() for token_ids, mask in pairs]


@pytest.mark.slow
@pytest.mark.usefixtures("float32", "cpu")
@pytest.mark.parametrize("beta", [0.0, 0.3])
@pytest.mark.parametrize("advantage", ["grpo", "rloo"])
def test_grpo_loss_and_gradients_equal_trls(tiny_model_path, tmp_path, advantage, beta):
    import trl

    scores = [0.5, 2.0, -1.0, 0.0, 1.0, 1.0, 1.0, 1.0, 3.0, 0.0, 0.0, 1.0]
    trainer_class, config_class = {
        "grpo": (trl.GRPOTrainer, trl.GRPOConfig),
        "rloo": (trl.RLOOTrainer, trl.RLOOConfig),
    }[advantage]
    rows = [{"prompt": prompt} for prompt in ("a", "longer", "Hi") for _ in range(GROUP_SIZE)]
    trainer = trainer_class(
        tiny_model_path("qwen3"),
        lambda completions, **_: scores,
        config_class(
            str(tmp_path),
            use_cpu=True,
            bf16=False,
            report_to="none",
            per_device_train_batch_size=len(rows),
            num_generations=GROUP_SIZE,
            max_completion_length=6,
            temperature=0.8,
            beta=beta,
        ),
        Dataset.from_list(rows),
    )
    policy = CausalLMPolicy(tiny_model_path("qwen3"))
    flags = {"num_generations": GROUP_SIZE, "advantage": advantage, "beta": beta}
    grpo = GRPO(policy, GRPOConfig(out=Path(), temperature=0.8, **flags))
    for model in policy.model, trainer.model:
        model.lm_head.weight.data[1] += 0.1  # Some responses end early, and the KL is not 0.
        model.lm_head.weight.data *= 2
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    inputs = trainer._generate_and_score_completions(rows)
    expected_loss = trainer.compute_loss(trainer.model, inputs)
    expected_loss.backward()

    prompts, responses = (get_unpadded_rows(inputs, name) for name in ("prompt", "completion"))
    starts = range(0, len(rows), GROUP_SIZE)
    groups = [TokenizedGroup(prompts[i], responses[i : i + GROUP_SIZE]) for i in starts]
    rollout = Rollout(1, groups, torch.tensor(scores), torch.zeros(len(rows)))
    metrics = grpo.accumulate_gradients(rollout)
    assert metrics["loss"] == pytest.approx(expected_loss.item(), abs=1e-5)
    assert metrics["no_signal"] == pytest.approx(1 / 3)
    for actual, expected in zip(policy.model.parameters(), trainer.model.parameters(), strict=True):
        if (
            actual is not policy.model.get_input_embeddings().weight
        ):  # TRL's pad row has no gradient.
            assert (actual.grad - expected.grad).norm() < 1e-3 * expected.grad.norm()


@pytest.mark.slow
@pytest.mark.parametrize("advantage", ["grpo", "rloo"])
def test_train_grpo_raises_a_planted_reward_that_reads_a_column(
    tiny_model_path, tmp_path, advantage
):
    alphabet = "abcdefghijklmnopqrstuvwxyz0123456789"
    config = GRPOConfig(
        model=tiny_model_path(),
        data=[{"prompt": f"q{number}", "alphabet": alphabet} for number in range(200)],
        reward=(count_matches, score_zero),
        reward_weights=(0.5, 1.0),
        out=tmp_path / "run",
        advantage=advantage,
        episodes=960,
        max_new_tokens=4,
        learning_rate=1e-2,
    )
    summary = train_grpo(config)
    assert summary["reward_before"] < 0.6 and summary["reward_after"] > 1.5 and summary["kl"] > 1
    assert summary["reward/count_matches_after"] == 2 * summary["reward_after"]
    lines = [line for line in read_metrics(config.out) if "no_signal" in line]
    assert [line["episodes"] for line in lines] == list(range(32, 961, 32))
    assert lines[-1]["entropy"] < lines[0]["entropy"] and lines[-1]["reward/score_zero"] == 0


@pytest.mark.slow
def test_train_grpo_needs_no_data_set(tiny_model_path, tmp_path):
    config = GRPOConfig(
        model=tiny_model_path(), out=tmp_path / "run", episodes=32, max_new_tokens=3
    )
    summary = train_grpo(config)
    assert summary["reward/passes_check_after"] < 0.5 and summary["training_prompts"] == 576


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"reward": count_matches}, "alphabet"),
        ({"num_generations": 1}, "group of one"),
        ({"batch_size": 12}, "multiple of --num-generations"),
        ({"reward_weights": (1.0, 2.0)}, "--reward-weights has 2"),
        ({"reward": ()}, "--data needs --reward"),
    ],
)
def test_train_grpo_refuses_bad_input_before_loading_the_model(tmp_path, flags, cause):
    defaults = {"model": "/no/such/model", "data": [{"prompt": "q"}], "reward": score_zero}
    with pytest.raises(InputError, match=cause):
        train_grpo(GRPOConfig(out=tmp_path / "run", **defaults | flags))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        ("length", "Bees make honey.", "word " * 13),
        ("word", "Indeed, bees fly.", "Bees do good deeds."),
        ("bullet", "- Bees fly.", "- Bees fly.\n- They sting."),
        ("json", '{"answer": "Bees fly."}', '{"answer": "Bees fly.", "more": 1}'),
    ],
)
def test_passes_check_accepts_only_responses_that_follow_the_instruction(check, passing, failing):
    assert instruction_task.passes_check([], [passing, failing, ""], [check] * 3) == [1, 0, 0]


@pytest.mark.slow
def test_train_grpo_sets_aside_a_prompt_that_the_reward_model_rejects(tiny_model_path, tmp_path):
    reward = RewardModel(tiny_model_path())
    tokenizer = reward.prompt_tokenizer.tokenizer
    guard = "{{ raise_exception('no system role') if messages[0].role == 'system' }}"
    tokenizer.chat_template = guard + tokenizer.chat_template
    reward.save(tmp_path / "model", 0.0)
    system, question = {"role": "system", "content": "s"}, {"role": "user", "content": "q"}
    config = GRPOConfig(
        model=tiny_model_path(),
        data=[{"prompt": [question]}, {"prompt": [system, question]}],
        reward=str(tmp_path / "model"),
        out=tmp_path / "run",
        held_out=0,
        episodes=32,
        max_new_tokens=2,
    )
    ((reason, count),) = train_grpo(config)["data"]["set_aside"].items()
    assert count == 1 and "reward model" in reason and "no system role" in reason
