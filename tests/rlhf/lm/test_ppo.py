from pathlib import Path

import pytest
import torch

from rlhf.lm import PPOConfig, SFTConfig, train_ppo, train_sft
from rlhf.lm.config import PPOBaseConfig
from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.generation.responses import generate_responses
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.ppo.algorithm import PPO, compute_token_advantages
from rlhf.lm.rewards import WeightedRewards
from rlhf.lm.training.evaluation import compute_mean_kl
from rlhf.lm.training.online import OnlineTask, OnlineTrainer
from rlhf.runs.files import read_json_lines, read_metrics

PROMPTS = ["a", "a much longer prompt", [{"role": "user", "content": "Hi"}], ""]


def score_zero(prompts, responses):
    return [0.0] * len(responses)


def tokenize_prompts(policy, prompts):
    return [TokenizedPrompt(x, policy.prompt_tokenizer.tokenize_prompt(x, 6), {}) for x in prompts]


def collect_rollout(model, prompts, reward=score_zero, stop_ids=(), max_new_tokens=6, **flags):
    """Return a new PPO algorithm, and its first rollout with that rollout's metrics."""
    torch.manual_seed(0)
    policy = CausalLMPolicy(model, RenderOptions(prompt_format="text"))
    policy.stop_ids.update(stop_ids)
    config, rewards = PPOBaseConfig(out=Path(), **flags), WeightedRewards([reward])
    ppo, task = PPO(policy, rewards, config), OnlineTask([], [], rewards, max_new_tokens)
    trainer = OnlineTrainer(policy, ppo, task, config, run=None)
    return ppo, *trainer.collect_rollout(tokenize_prompts(policy, prompts), iteration=1)


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("shape", ["gpt2", "llama", "bloom"])
def test_ppo_has_zero_kl_and_unit_ratio_before_the_first_update(tiny_model_path, shape, lora):
    ppo, rollout, _ = collect_rollout(
        tiny_model_path(shape), PROMPTS, lora=lora, temperature=0.6, learning_rate=0
    )
    metrics = ppo.train_on_rollout(rollout)
    assert metrics["kl"] == 0 and metrics["ratio_change"] < 1e-3


@pytest.mark.slow
def test_ppo_reference_is_the_fine_tuned_model_and_not_its_base(tiny_model_path, tmp_path):
    rows = [{"prompt": f"q{number}", "completion": "ok"} for number in range(16)]
    out = tmp_path / "sft"
    train_sft(SFTConfig(model=tiny_model_path(), data=rows, out=out, lora=True, learning_rate=5e-2))
    ppo, rollout, _ = collect_rollout(str(out), PROMPTS, lora=True)
    (episode, *_), metrics = ppo.compute_advantages(rollout)
    base_log_probs = CausalLMPolicy(tiny_model_path()).compute_log_probs([episode.group])
    assert metrics["kl"] == 0 and (base_log_probs - episode.log_probs).abs().max() > 0.05


@pytest.mark.slow
def test_compute_mean_kl_equals_the_mean_log_ratio_of_samples(tiny_model_path, float32):
    policy = CausalLMPolicy(tiny_model_path())
    policy.prepare_for_training(lora=None)
    policy.model.lm_head.weight.data *= 2
    torch.manual_seed(0)
    groups = generate_responses(policy, tokenize_prompts(policy, ["a"] * 20), 3, count=100).groups
    with policy.reference() as reference:
        log_ratios = policy.compute_sequence_log_probs(groups)
        log_ratios -= reference.compute_sequence_log_probs(groups)
    expected = log_ratios.mean().item()
    assert compute_mean_kl(policy, groups) == pytest.approx(expected, rel=0.2) and expected > 0.2


def test_ppo_penalizes_only_unfinished_chat_responses(tiny_model_path):
    prompts = PROMPTS[1:3] * 12  # The chat template has the stop token 1 in every prompt.
    ppo, rollout, metrics = collect_rollout(
        tiny_model_path(), prompts, stop_ids=range(1, 80), max_new_tokens=2, lam=1.0
    )
    assert 0 < metrics["ended"] < 1
    for prompt, episode in zip(prompts, ppo.compute_advantages(rollout)[0], strict=True):
        finished = episode.group.responses[0][-1] < 80
        assert episode.returns[0] == (0 if finished or isinstance(prompt, str) else -1)


def test_ppo_trains_on_one_response_of_one_token(tiny_model_path):
    ppo, rollout, metrics = collect_rollout(
        tiny_model_path(),
        ["a"],
        lambda prompts, responses: [1.0],
        stop_ids=range(263),
        minibatches=4,
    )
    assert metrics["length"] == 1 and 0 < ppo.train_on_rollout(rollout)["value_loss"] <= 1


def test_compute_token_advantages_does_not_cross_between_responses():
    rewards, values = torch.tensor([0.0, 1, 5, 0, 0, 2]), torch.tensor([1.0, 1, 0, 0, 1, 0])
    advantages = compute_token_advantages(rewards, values, [2, 1, 3], gae_lambda=0.5)
    assert advantages.tolist() == [0, 0, 5, 1, 0, 2]


@pytest.mark.slow
def test_train_ppo_samples_independently_for_each_seed(tiny_model_path, tmp_path):
    responses = []

    def record_responses(prompts, texts):
        responses.append(list(texts))
        return [0.0] * len(texts)

    for seed in 0, 1:
        flags = {"episodes": 4, "batch_size": 4, "max_new_tokens": 8, "seed": seed}
        out = tmp_path / str(seed)
        config = PPOConfig(
            model=tiny_model_path(), data=[{"prompt": "q"}], reward="record", out=out, **flags
        )
        train_ppo(config, record_responses)
    assert len(responses) == 2 and not set(responses[0]) & set(responses[1])


@pytest.mark.slow
@pytest.mark.parametrize("lora", [False, True])
def test_train_ppo_raises_a_planted_reward_near_its_kl_target(
    tiny_model_path, write_jsonl, tmp_path, lora
):
    (tmp_path / "marks.py").write_text(
        "from string import punctuation\n"
        "def count(prompts, responses):\n"
        "    return [sum(c in punctuation for c in x) for x in responses]"
    )
    config = PPOConfig(
        model=tiny_model_path(),
        data=write_jsonl([{"prompt": f"q{number}"} for number in range(640)]),
        reward=f"{tmp_path}/marks.py:count",
        out=tmp_path / "run",
        prompt_format="text",
        episodes=1920,
        batch_size=64,
        ppo_epochs=1,
        max_new_tokens=4,
        learning_rate=2e-2,
        beta=0.2,
        kl_target=2,
        lora=lora,
    )
    summary = train_ppo(config)
    rewards = [line["reward"] for line in read_metrics(config.out) if "beta" in line]
    chance_reward = 4 * 32 / 263
    assert sum(rewards[-10:]) / 10 > 1.5 * chance_reward and 0.5 < summary["kl"] < 4
    evaluated = {row["episodes"] for row in read_json_lines(config.out / "samples.jsonl")}
    assert evaluated == {0, 512, 1024, 1536, 1920}


@pytest.mark.slow
def test_train_ppo_learns_the_ptx_text_when_the_reward_is_constant(
    tiny_model_path, write_jsonl, tmp_path
):
    config = PPOConfig(
        model=tiny_model_path(),
        data=[{"prompt": f"q{number}"} for number in range(30)],
        reward=score_zero,
        ptx_data=write_jsonl([{"text": "some other text"}]),
        out=tmp_path / "run",
        episodes=80,
        batch_size=8,
        max_new_tokens=2,
        learning_rate=1e-2,
        beta=0,
    )
    train_ppo(config)
    losses = [line["ptx_loss"] for line in read_metrics(config.out) if "ptx_loss" in line]
    assert losses[-1] < losses[0] / 2
