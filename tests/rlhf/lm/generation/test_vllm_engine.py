import socket
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from mock_vllm import MockVLLM, serve_mock
from model_families import perturb_trainable_parameters, save_checkpoint
from packing_cases import compute_plain_log_probs, load_plain_model
from trl.generation import vllm_client

from rlhf.lm import GRPOConfig, PPOConfig, train_grpo, train_ppo
from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.lm.generation.engine import InProcessEngine
from rlhf.lm.generation.responses import generate_responses
from rlhf.lm.generation.vllm_engine import VLLMEngine
from rlhf.lm.grpo import GRPO
from rlhf.lm.modeling.merging import iter_checkpoint_weights
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing import microbatches
from rlhf.lm.ppo.algorithm import PPO
from rlhf.lm.rewards import WeightedRewards
from rlhf.lm.training.online import Rollout
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_metrics
from rlhf_data import InputError

pytestmark = pytest.mark.usefixtures("float32", "cpu")

PROMPT_IDS = [[0, 7, 8, 9], [0, 50], [0, 7, 8, 9]]
PROMPTS = [TokenizedPrompt("q", token_ids, {}) for token_ids in PROMPT_IDS]
ROWS = [{"prompt": f"q{number}"} for number in range(12)]


def count_letters(prompts, responses):
    return [sum(x.isascii() and x.isalnum() for x in text) for text in responses]


def connect_engine(url, path, policy):
    engine = VLLMEngine(url, 51216, path)
    engine.attach_policy(policy, PROMPT_IDS, max_new_tokens=4)
    engine.sync_weights()
    return engine


def create_config(config_class, path, url, output_directory, **flags):
    defaults = {"model": path, "data": ROWS, "reward": count_letters, "max_new_tokens": 3}
    defaults |= {"episodes": 16, "batch_size": 8, "held_out": 0, "learning_rate": 1e-2}
    return config_class(out=output_directory, vllm_url=url, **defaults | flags)


@pytest.mark.parametrize("is_remote", [False, True])
def test_generate_completions_follows_the_engine_contract(tiny_model_path, is_remote):
    policy = CausalLMPolicy(path := tiny_model_path())
    policy.stop_ids = set(range(200, 263))  # Without the EOS token of the server's model.
    with serve_mock(mock := MockVLLM(path)) as url:
        engine = connect_engine(url, path, policy) if is_remote else InProcessEngine(policy)
        first, repeated, other = (
            engine.generate_completions(PROMPT_IDS, 4, 3, 1.0, torch.Generator().manual_seed(seed))
            for seed in (0, 0, 1)
        )
    assert first == repeated != other and first[0] != first[2]
    completions = [completion for group in first for completion in group]
    assert len(completions) == 12 and {x.finish_reason for x in completions} == {"stop", "length"}
    for completion in completions:
        *body, last = completion.token_ids
        assert policy.stop_ids.isdisjoint(body) and (last in policy.stop_ids or len(body) == 2)
        assert (completion.finish_reason == "stop") == (last in policy.stop_ids)
    whole_distribution = {"top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
    for body in mock.requests:
        assert body.items() >= (whole_distribution | {"ignore_eos": True}).items()


@pytest.mark.parametrize(
    ("family", "lora"),
    [
        ("llama", None),
        ("gpt2", LoraOptions()),  # Tied embeddings and transposed matrices.
        ("mixtral", LoraOptions()),  # The checkpoint has a matrix for each expert.
        ("gpt2", LoraOptions(load_in_4bit=True)),
    ],
)
def test_sync_weights_gives_the_server_the_policys_log_probs(tmp_path, family, lora):
    policy = CausalLMPolicy(path := save_checkpoint(tmp_path, family))
    policy.prepare_for_training(lora)
    with serve_mock(MockVLLM(path)) as url:
        engine = connect_engine(url, path, policy)
        perturb_trainable_parameters(policy.model)
        stale = generate_responses(policy, PROMPTS, 3, 2, 0.7, engine)
        engine.sync_weights()
        current = generate_responses(policy, PROMPTS, 3, 2, 0.7, engine)
    stale_error, current_error = (
        (policy.compute_log_probs(x.groups, 0.7) - x.sampling_log_probs).abs().max()
        for x in (stale, current)
    )
    assert stale_error > 0.1 and current_error < 1e-4


def test_iter_checkpoint_weights_keeps_an_update_below_the_spacing_of_bfloat16(tmp_path):
    policy = CausalLMPolicy(save_checkpoint(tmp_path, "llama", dtype=torch.bfloat16))
    policy.prepare_for_training(LoraOptions())
    name = "model.layers.0.mlp.up_proj.weight"
    layer = policy.model.get_submodule(name.removesuffix(".weight"))
    layer.lora_A.default.weight.data.fill_(1e-3)
    layer.lora_B.default.weight.data.fill_(1e-3)
    sent = dict(iter_checkpoint_weights(policy.model, policy.adapters, torch.bfloat16))[name]
    assert sent.dtype == torch.bfloat16
    assert (sent - layer.weight).mean().item() == pytest.approx(2 * 16 * 1e-6, rel=0.25)


def compute_gradient(name, policy, rollout):
    """Return the gradient that the algorithm `name` computes for the output layer, and metrics."""
    policy.model.zero_grad()
    if name == "ppo":
        config = PPOConfig(out=Path(), data=ROWS, reward=count_letters, temperature=0.7)
        ppo = PPO(policy, WeightedRewards([count_letters]), config)
        episodes, metrics = ppo.compute_advantages(rollout)
        ppo._accumulate_gradients(episodes)
    else:
        config = GRPOConfig(out=Path(), num_generations=2, advantage=name, temperature=0.7)
        metrics = GRPO(policy, config).accumulate_gradients(rollout)
    return policy.model.lm_head.weight.grad, metrics


@pytest.mark.parametrize("name", ["grpo", "rloo", "ppo"])
def test_update_equals_the_in_process_update_only_if_the_server_is_exact(
    tiny_model_path, monkeypatch, name
):
    monkeypatch.setattr(microbatches, "CPU_TRAINING_TOKEN_BUDGET", 8)
    policy, count = CausalLMPolicy(path := tiny_model_path()), 1 if name == "ppo" else 2
    torch.manual_seed(0)
    with serve_mock(MockVLLM(path)) as url:
        engine = connect_engine(url, path, policy)
        output = generate_responses(policy, PROMPTS, 3, count, 0.7, engine)
    scores = torch.tensor([1.0, 1.0, 0.0, 2.0, 3.0, 1.0])[-3 * count :]  # RLOO skips a group.
    rollout = Rollout(1, output.groups, scores, torch.zeros_like(scores), None, 3.0)
    expected, in_process_metrics = compute_gradient(name, policy, rollout)
    assert expected.norm() > 0.1 and "log_prob_difference" not in in_process_metrics
    # A server that reports `mu / ratio` gives every token that ratio.
    for ratio, expected_weight in (1.0, 1.0), (8.0, 3.0):
        log_ratio = torch.tensor(ratio).log()
        shifted = replace(rollout, sampling_log_probs=output.sampling_log_probs - log_ratio)
        gradient, metrics = compute_gradient(name, policy, shifted)
        torch.testing.assert_close(gradient, expected_weight * expected, atol=1e-4, rtol=1e-4)
        assert metrics["log_prob_difference"] == pytest.approx(log_ratio.abs().item(), abs=1e-4)
        assert metrics["importance_truncated"] == (ratio > 3)


def test_grpo_weights_each_token_by_its_own_ratio(tiny_model_path):
    policy, plain = CausalLMPolicy(path := tiny_model_path()), load_plain_model(path)
    torch.manual_seed(0)
    with serve_mock(mock := MockVLLM(path)) as url:
        engine = connect_engine(url, path, policy)
        mock.logit_scale = 0.2
        output = generate_responses(policy, PROMPTS, 3, 2, 0.7, engine)
    scores, advantages = torch.tensor([[1.0, 1, 0, 2, 3, 1], [0, 0, -2, 2, 2, -2]])
    rollout = Rollout(1, output.groups, scores, torch.zeros(6), output.sampling_log_probs, 1.5)
    gradient, metrics = compute_gradient("rloo", policy, rollout)
    log_probs = compute_plain_log_probs(plain, output.groups, 0.7)
    weights = (log_probs.detach() - output.sampling_log_probs).exp().clamp(max=1.5)
    lengths = torch.tensor([len(x) for group in output.groups for x in group.responses])
    (-(weights * advantages.repeat_interleave(lengths) * log_probs).sum() / 6).backward()
    torch.testing.assert_close(gradient, plain.lm_head.weight.grad, atol=1e-4, rtol=1e-4)
    assert 0 < metrics["importance_truncated"] < 1


@pytest.mark.slow
def test_train_grpo_raises_a_planted_reward_through_an_inexact_server(tiny_model_path, tmp_path):
    mock = MockVLLM(path := tiny_model_path())
    mock.logit_scale = 0.9
    with serve_mock(mock) as url:
        flags = {"episodes": 384, "batch_size": 32, "num_generations": 32, "max_new_tokens": 2}
        flags |= {"learning_rate": 2e-2}
        train_grpo(create_config(GRPOConfig, path, url, tmp_path / "run", **flags))
    lines = [line for line in read_metrics(tmp_path / "run") if "loss" in line]
    assert lines[0]["reward"] < 0.8 and lines[-1]["reward"] > 1.5
    assert all(0.001 < line["log_prob_difference"] < 0.5 for line in lines)
    assert mock.update_count == 1 + len(lines) == 13


@pytest.mark.slow
def test_train_ppo_resumes_exactly_after_a_server_failure(tiny_model_path, tmp_path, monkeypatch):
    path, save_run_checkpoint = tiny_model_path(), RunDirectory.save_checkpoint

    def save_and_break_server(run, state):
        save_run_checkpoint(run, state)
        mock.error_status = 400

    with serve_mock(mock := MockVLLM(path)) as url:
        flags = {"lora": True, "episodes": 4, "batch_size": 2, "held_out": 0.3, "eval_prompts": 1}
        config = create_config(PPOConfig, path, url, tmp_path / "whole", **flags)
        train_ppo(config)
        config = replace(config, out=tmp_path / "resumed")
        with monkeypatch.context() as patches:
            patches.setattr(RunDirectory, "is_checkpoint_due", lambda _: True)
            patches.setattr(RunDirectory, "save_checkpoint", save_and_break_server)
            with pytest.raises(InputError, match=r"failed to generate: .*the engine is dead"):
                train_ppo(config)
        mock.error_status, mock.model = None, load_plain_model(path)
        train_ppo(replace(config, resume=True))
    whole, resumed = (tmp_path / name / "model/model.safetensors" for name in ("whole", "resumed"))
    assert whole.read_bytes() == resumed.read_bytes()
    lines = [line for line in read_metrics(config.out) if "value_loss" in line]
    assert len(lines) == 2 and all(line["log_prob_difference_max"] < 1e-4 for line in lines)


@pytest.mark.parametrize(
    ("options", "attributes", "cause"),
    [
        ({"served_name": "other/model"}, {}, "serves other/model, and --model is"),
        ({"logprobs_mode": "raw_logprobs"}, {}, "--logprobs-mode processed_logprobs"),
        ({"max_model_len": 8}, {}, "--max-model-len 8"),
        ({"quantization": "fp8"}, {}, "unquantized checkpoint"),
        ({}, {"is_dev_mode": False}, "VLLM_SERVER_DEV_MODE=1"),
        ({}, {"weights": {}}, "failed to load the weights of --model"),
        ({}, {"logit_scale": 4.0}, "log-probabilities differ"),
        ({}, {"max_tokens": 2}, "--generation-config vllm"),
    ],
)
def test_train_grpo_refuses_a_mismatched_server_before_training(
    tiny_model_path, tmp_path, options, attributes, cause
):
    mock = MockVLLM(path := tiny_model_path(), **options)
    vars(mock).update(attributes)
    with serve_mock(mock) as url, pytest.raises(InputError, match=cause) as error:
        train_grpo(config := create_config(GRPOConfig, path, url, tmp_path / "run"))
    assert "\n" not in str(error.value)
    RunDirectory(config)  # The same command can be repeated without --resume.


def test_train_grpo_refuses_a_wrong_address_before_loading_the_model(
    tiny_model_path, tmp_path, monkeypatch
):
    with serve_mock(MockVLLM(tiny_model_path())) as url, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # It is bound and does not listen, so it refuses.
        causes = {
            f"http://127.0.0.1:{unused.getsockname()[1]}": "cannot reach a vLLM server",
            f"{url}/v1": "status 404",
            url.removeprefix("http://"): "must have the form http://HOST:PORT",
            f"{url}x": "must have the form http://HOST:PORT",
            url.replace("//", "//user:secret@"): "cannot hold a password",
        }
        for address, cause in causes.items():
            with pytest.raises(InputError, match=cause):
                train_grpo(create_config(GRPOConfig, "/no/such/model", address, tmp_path / "run"))
        with monkeypatch.context() as patches, pytest.raises(InputError, match="needs vLLM"):
            patches.setattr(vllm_client, "is_vllm_available", lambda: False)
            train_grpo(create_config(GRPOConfig, "/no/such/model", url, tmp_path / "run"))
    assert not (tmp_path / "run").exists()
