"""The offsets given to the FlashAttention kernel, checked on a CPU. tests/gpu runs the kernel."""

import pytest
import torch
from packing_cases import (
    GROUPS,
    assert_same_values_and_gradients,
    compute_plain_log_probs,
    load_plain_model,
)

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.generation import decoders, kv_cache
from rlhf.lm.generation.sampling import generate_tokens
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing import flash_attention

pytestmark = pytest.mark.usefixtures("float32", "cpu")


def emulate_flash_kernel(query, key, value, sequences, scaling, is_causal=False, window=None):
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    key_counts = sequences.key_counts
    key_counts = sequences.key_offsets.diff() if key_counts is None else key_counts
    assert sequences.query_offsets.diff().max() == sequences.max_query_count
    assert key_counts.max() <= sequences.max_key_count
    queries, outputs, log_sums = query.split(sequences.query_offsets.diff().tolist()), [], []
    for rows, start, count in zip(queries, sequences.key_offsets[:-1], key_counts, strict=True):
        scores = torch.einsum("qhd,khd->hqk", rows, key[start : start + count]) * scaling
        if is_causal:
            distance = torch.arange(count - len(rows), count)[:, None] - torch.arange(count)
            is_masked = (distance < 0) | (distance >= (window or torch.inf))
            scores = scores.masked_fill(is_masked, -torch.inf)
        outputs.append(
            torch.einsum("hqk,khd->qhd", scores.softmax(-1), value[start : start + count])
        )
        log_sums.append(scores.logsumexp(-1).nan_to_num(neginf=torch.inf))
    return torch.cat(outputs), torch.cat(log_sums, dim=1)


def enable_emulation(monkeypatch):
    calls = []
    monkeypatch.setattr(
        flash_attention,
        "call_flash_kernel",
        lambda *args: calls.append(1) or emulate_flash_kernel(*args),
    )
    monkeypatch.setattr(flash_attention, "supports_flash", lambda *_: True)
    monkeypatch.setattr(kv_cache, "supports_flash", lambda *_: True)
    monkeypatch.setattr(decoders, "run_and_capture", lambda function, _: (function(), function))
    return calls


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
@pytest.mark.parametrize("max_saved_key_ratio", [0, 100])
def test_compute_flash_attention_matches_plain_passes(
    tiny_model_path, architecture, max_saved_key_ratio, monkeypatch
):
    policy, plain = (
        CausalLMPolicy(tiny_model_path(architecture)),
        load_plain_model(tiny_model_path(architecture)),
    )
    calls = enable_emulation(monkeypatch)
    monkeypatch.setattr(flash_attention, "MAX_SAVED_KEY_RATIO", max_saved_key_ratio)
    groups = [TokenizedGroup([0, 7], [[], [5], []]), *GROUPS]
    log_probs, expected = policy.compute_log_probs(groups), compute_plain_log_probs(plain, groups)
    assert len(calls) == 2  # One for each layer.
    assert_same_values_and_gradients(policy.model, log_probs, plain, expected)


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_flash_step_samples_the_tokens_of_plain_step(tiny_model_path, architecture, monkeypatch):
    policy = CausalLMPolicy(tiny_model_path(architecture))
    policy.stop_ids = set(range(30))
    samples = torch.rand(3, 3, 10, generator=torch.Generator().manual_seed(0))
    arguments = policy, [group.prompt for group in GROUPS], samples, 0.5
    expected = generate_tokens(*arguments)
    calls = enable_emulation(monkeypatch)
    assert generate_tokens(*arguments) == expected
    assert len(calls) > 2


def test_call_flash_kernel_matches_the_signature_of_torchs_operator():
    query, key = (torch.empty(count, 4, 8, device="meta", requires_grad=True) for count in (5, 7))
    offsets = torch.empty(3, dtype=torch.int32, device="meta")
    sequences = flash_attention.FlashSequences(offsets, offsets, 3, 4)
    output, log_sum = flash_attention.call_flash_kernel(query, key, key, sequences, None, True, 2)
    assert (output.shape, log_sum.shape) == ((5, 4, 8), (4, 5))
    assert torch.autograd.grad(output.sum(), key)[0].shape == key.shape
