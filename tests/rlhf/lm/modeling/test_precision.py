import shutil

import pytest
import torch
from packing_cases import GROUPS, compute_plain_log_probs, load_plain_model

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.precision import cast_inner_weights
from rlhf.lm.packing import logits


@pytest.fixture(autouse=True)
def bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen3", "gemma3_text"])
def test_mixed_precision_approximates_float32_log_probs_and_gradients(
    tiny_model_path, architecture
):
    policy, plain = (
        CausalLMPolicy(tiny_model_path(architecture)),
        load_plain_model(tiny_model_path(architecture)),
    )
    for model in policy.model, plain:
        torch.manual_seed(0)
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.data += 0.3 * torch.randn(weight.shape).to(weight.device)
    groups = [TokenizedGroup([*range(5, 15)], [[*range(15, 45)]])]
    log_probs = policy.compute_log_probs(groups).cpu()
    expected = compute_plain_log_probs(plain, groups)
    assert 0 < (log_probs - expected).abs().max() < 0.08
    (log_probs.sum() + expected.sum()).backward()
    for weight, plain_weight in zip(policy.model.parameters(), plain.parameters(), strict=True):
        assert (weight.grad.cpu() - plain_weight.grad).norm() < 0.1 * plain_weight.grad.norm()


def test_frozen_bfloat16_model_is_packed_and_matches_trainable_one(tiny_model_path, tmp_path):
    shutil.copytree(tiny_model_path(), tmp_path, dirs_exist_ok=True)
    load_plain_model(tiny_model_path()).bfloat16().save_pretrained(tmp_path)
    frozen, trainable = CausalLMPolicy(str(tmp_path), frozen=True), CausalLMPolicy(str(tmp_path))
    assert frozen.runner.packed
    assert frozen.model.model.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
    torch.testing.assert_close(
        frozen.compute_log_probs(GROUPS), trainable.compute_log_probs(GROUPS)
    )


def test_cast_inner_weights_restores_float32_weights_after_an_error(tiny_model_path):
    model = CausalLMPolicy(tiny_model_path()).model
    weight = model.model.layers[0].mlp.up_proj.weight
    expected = weight.clone()
    with pytest.raises(KeyError), cast_inner_weights(model):
        assert (weight.dtype, model.lm_head.weight.dtype) == (torch.bfloat16, torch.float32)
        raise KeyError
    torch.testing.assert_close(weight, expected, atol=0, rtol=0)


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_prepare_for_training_keeps_embedding_gradients_when_they_are_sparse(
    tiny_model_path, architecture
):
    gradients = []
    for is_prepared in False, True:
        policy = CausalLMPolicy(tiny_model_path(architecture))
        if is_prepared:
            policy.prepare_for_training(lora=None)
        embeddings = policy.model.get_input_embeddings()
        assert embeddings.sparse == is_prepared
        policy.compute_log_probs(GROUPS).sum().backward()
        gradients.append(embeddings.weight.grad.to_dense())
    torch.testing.assert_close(*gradients)


def test_chunked_logits_match_whole_logits_in_mixed_precision(tiny_model_path, monkeypatch):
    whole = CausalLMPolicy(tiny_model_path())
    monkeypatch.setattr(logits, "MAX_CPU_LOGITS", 2000)
    monkeypatch.setattr(logits, "MAX_GPU_LOGITS", 2000)
    chunked = CausalLMPolicy(tiny_model_path())
    log_probs = [policy.compute_log_probs(GROUPS) for policy in (chunked, whole)]
    torch.testing.assert_close(*log_probs, atol=0.02, rtol=0)
    sum(log_probs).sum().backward()
    for weight, expected in zip(chunked.model.parameters(), whole.model.parameters(), strict=True):
        assert (weight.grad - expected.grad).norm() < 0.02 * expected.grad.norm()
