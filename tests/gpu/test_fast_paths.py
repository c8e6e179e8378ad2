"""On CUDA, each fast path equals plain transformers in float32, within bfloat16's rounding."""

import pytest
import torch
from packing_cases import GROUPS, compute_plain_log_probs, compute_plain_logits, load_plain_model

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.generation import decoders
from rlhf.lm.generation.sampling import generate_tokens
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing import attention, batches, flash_attention, kernels, logits, microbatches

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")]
ARCHITECTURES = ["gpt2", "llama", "qwen3", "mistral", "gemma3_text"]


@pytest.fixture(autouse=True)
def fast_cuda(monkeypatch):
    monkeypatch.setenv("RLHF_FAST_CUDA", "1")


def assert_close_to_plain_float32(path, groups):
    policy, plain = CausalLMPolicy(path), load_plain_model(path)
    log_probs, expected = policy.compute_log_probs(groups), compute_plain_log_probs(plain, groups)
    assert (log_probs.cpu() - expected).abs().max() < 0.08
    log_probs.sum().backward()
    expected.sum().backward()
    for weight, plain_weight in zip(policy.model.parameters(), plain.parameters(), strict=True):
        assert (weight.grad.cpu() - plain_weight.grad).norm() < 0.1 * plain_weight.grad.norm()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("max_saved_key_ratio", [0, 100])
def test_flash_attention_matches_plain_passes(
    tiny_model_path, architecture, max_saved_key_ratio, monkeypatch
):
    calls, compute = [], attention.compute_flash_attention
    monkeypatch.setattr(flash_attention, "MAX_SAVED_KEY_RATIO", max_saved_key_ratio)
    monkeypatch.setattr(
        attention, "compute_flash_attention", lambda *args: calls.append(1) or compute(*args)
    )
    assert_close_to_plain_float32(tiny_model_path(architecture), GROUPS)
    assert len(calls) == 2  # One for each layer.


def test_block_attention_matches_plain_passes_for_many_short_responses(tiny_model_path):
    groups = [TokenizedGroup([*range(2, 202)], [[token] for token in range(2, 42)])]
    assert_close_to_plain_float32(tiny_model_path(), groups)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma3_text", "gpt2"])
def test_compiled_kernels_with_checkpointing_and_chunks_match_plain_passes(
    tiny_model_path, architecture, monkeypatch
):
    monkeypatch.setattr(kernels, "should_compile", lambda tensor: tensor.is_cuda)
    monkeypatch.setattr(logits, "MAX_GPU_LOGITS", 5000)
    monkeypatch.setattr(batches, "get_training_token_budget", lambda: 16)
    assert_close_to_plain_float32(tiny_model_path(architecture), GROUPS)


@pytest.mark.parametrize("lora", [None, LoraOptions(rank=2)])
def test_forward_and_backward_passes_never_wait_for_the_gpu(tiny_model_path, lora):
    policy = CausalLMPolicy(tiny_model_path())
    policy.prepare_for_training(lora)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with policy.reference() as reference:
            reference_log_probs = reference.compute_sequence_log_probs(GROUPS)
        log_ratios = policy.compute_sequence_log_probs(GROUPS) - reference_log_probs
        log_ratios.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert log_ratios.abs().max() < 1e-4


def test_training_token_budget_follows_free_memory(tiny_model_path, monkeypatch):
    policy, budgets = CausalLMPolicy(tiny_model_path()), []
    for free_bytes in 2**21, 2**22, 2**40:
        monkeypatch.setattr(microbatches, "get_free_memory", lambda _, count=free_bytes: count)
        microbatches.register_trainable_model(policy.model)
        budgets.append(microbatches.get_training_token_budget())
    assert budgets[0] < budgets[1] < budgets[2] == microbatches.MAX_CUDA_TOKEN_BUDGET


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_cuda_graph_decoding_samples_from_the_plain_distribution(
    tiny_model_path, architecture, monkeypatch
):
    """Rounding may move a token to its neighbor, so each token's CDF interval is checked."""
    replays, capture = [], decoders.run_and_capture

    def record_capture(function, device):
        output, replay = capture(function, device)
        replays.append(replay is not function)
        return output, replay

    monkeypatch.setattr(decoders, "run_and_capture", record_capture)
    policy, plain = (
        CausalLMPolicy(tiny_model_path(architecture)),
        load_plain_model(tiny_model_path(architecture)),
    )
    policy.stop_ids = set(range(25))
    prompts = [group.prompt for group in GROUPS]
    samples = torch.rand(3, 48, 40, generator=torch.Generator().manual_seed(0))
    all_responses = generate_tokens(policy, prompts, samples, temperature=0.5)
    assert len(replays) >= 2 and all(replays)  # Removing finished rows needs a new graph.
    for prompt, responses, rows in zip(prompts, all_responses, samples, strict=True):
        for response, row in zip(responses, rows, strict=True):
            plain_logits = compute_plain_logits(plain, [TokenizedGroup(prompt, [response])])
            probabilities, steps = (plain_logits / 0.5).softmax(-1), range(len(response))
            upper = probabilities.cumsum(-1)[steps, response]
            lower = upper - probabilities[steps, response]
            assert ((lower - 0.015 < row[steps]) & (row[steps] < upper + 0.015)).all()
