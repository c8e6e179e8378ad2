"""One test for each patch, under its name: the patch takes effect and changes no result."""

import inspect

import pytest
import torch
from packing_cases import (
    GROUPS,
    LONGROPE_CONFIG,
    assert_same_values_and_gradients,
    compute_plain_log_probs,
    load_plain_model,
    save_model,
)
from transformers.models.llama import modeling_llama

from rlhf.lm.generation.sampling import generate_tokens
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing import batches, kernels, patches
from rlhf.lm.packing.layout import pack_groups

pytestmark = pytest.mark.usefixtures("float32", "cpu")
INPUT_IDS = torch.arange(5, 25)[None]


def assert_same_logits(model, path):
    logits, plain = model(INPUT_IDS).logits, load_plain_model(path)
    expected = plain(INPUT_IDS).logits[..., 7].flatten()
    assert_same_values_and_gradients(model, logits[..., 7].flatten(), plain, expected)


def get_patched_classes(model):
    return {type(layer).__name__ for layer in model.modules() if "forward" in vars(layer)}


def count_saved_elements(function):
    counts = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: counts.append(tensor.numel()) or tensor, lambda tensor: tensor
    ):
        output = function()
    return output, sum(counts)


def test_every_patch_has_a_test():
    names = {name for name, _ in inspect.getmembers(patches) if name.startswith("patch_")}
    assert {f"test_{name}" for name in names} <= set(globals())


def test_patch_gelu(tiny_model_path):
    model = load_plain_model(tiny_model_path("gpt2"))
    patches.patch_gelu(model)
    assert get_patched_classes(model) == {"NewGELUActivation"}
    assert_same_logits(model, tiny_model_path("gpt2"))


@pytest.mark.parametrize(
    ("architecture", "expected_classes"),
    [("llama", {"LlamaRMSNorm"}), ("qwen3", {"Qwen3RMSNorm"}), ("gemma3_text", set())],
)
def test_patch_rms_norm(tiny_model_path, architecture, expected_classes):
    model = load_plain_model(tiny_model_path(architecture))
    patches.patch_rms_norm(model)
    assert get_patched_classes(model) == expected_classes
    assert not get_patched_classes(model.model.norm)
    assert_same_logits(model, tiny_model_path(architecture))


def test_patch_rotary_dtype(tiny_model_path):
    model = load_plain_model(tiny_model_path())
    patches.patch_rotary_dtype(model)
    with torch.autocast("cpu", torch.bfloat16):
        cos, sin = model.model.rotary_emb(torch.zeros(1), INPUT_IDS)
    assert cos.dtype == sin.dtype == torch.bfloat16
    assert_same_logits(model, tiny_model_path())


def test_patch_compiled_layers(tiny_model_path, monkeypatch):
    model, compiled = load_plain_model(tiny_model_path()), set()
    patches.patch_compiled_layers(model)
    monkeypatch.setattr(kernels, "should_compile", lambda tensor: True)
    monkeypatch.setattr(
        kernels,
        "compile_function",
        lambda function: compiled.add(function) or function,
    )
    assert_same_logits(model, tiny_model_path())
    assert compiled == {
        modeling_llama.LlamaMLP.forward,
        modeling_llama.apply_rotary_pos_emb.args[0],
    }


def test_patch_attention(tiny_model_path):
    model = load_plain_model(tiny_model_path())
    assert patches.patch_attention(model)
    assert_same_logits(model, tiny_model_path())
    layout = pack_groups(GROUPS, lambda group, response: [0])
    inputs = (torch.from_numpy(x)[None] for x in (layout.token_ids, layout.positions))
    model(**batches.create_model_inputs(*inputs), layout=layout)
    assert "blocks" in layout.attention_plans


def test_patch_last_mlp(tiny_model_path):
    model, indices, token_counts = load_plain_model(tiny_model_path()), torch.tensor([3, 19]), []
    expected = model(INPUT_IDS).logits[0, indices]
    for layer in model.model.layers:
        layer.mlp.up_proj.register_forward_pre_hook(lambda _, x: token_counts.append(x[0].shape[1]))
    with patches.patch_last_mlp(model, indices):
        torch.testing.assert_close(model(INPUT_IDS).logits[0, indices], expected)
    assert token_counts == [20, 2]


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "lfm2"])
def test_patch_checkpointing(tiny_model_path, architecture, monkeypatch):
    policy, plain = (
        CausalLMPolicy(tiny_model_path(architecture)),
        load_plain_model(tiny_model_path(architecture)),
    )
    _, full_count = count_saved_elements(lambda: policy.compute_log_probs(GROUPS))
    monkeypatch.setattr(batches, "get_training_token_budget", lambda: 16)
    log_probs, count = count_saved_elements(lambda: policy.compute_log_probs(GROUPS))
    assert count < 0.8 * full_count
    expected = compute_plain_log_probs(plain, GROUPS)
    assert_same_values_and_gradients(policy.model, log_probs, plain, expected)


def test_patch_longrope(tmp_path):
    path = save_model(tmp_path, "phi3", **LONGROPE_CONFIG)
    policy, plain = CausalLMPolicy(path), load_plain_model(path)
    assert policy.runner.packed and batches.get_longrope_threshold(policy.model) == 10
    expected = compute_plain_log_probs(plain, GROUPS)
    assert_same_values_and_gradients(
        policy.model, policy.compute_log_probs(GROUPS), plain, expected
    )


def test_patch_centered_head(tiny_model_path):
    model = load_plain_model(tiny_model_path())
    expected = model(INPUT_IDS).logits.log_softmax(-1)
    model.lm_head.weight.data += 30  # A shift that bfloat16 could not carry.
    with patches.patch_centered_head(model, torch.bfloat16), torch.autocast("cpu", torch.bfloat16):
        log_probs = model(INPUT_IDS).logits.float().log_softmax(-1)
    torch.testing.assert_close(log_probs, expected, atol=0.08, rtol=0)


def test_patch_head_output(tiny_model_path):
    model = load_plain_model(tiny_model_path())
    with patches.patch_head_output(model, lambda states: states):
        torch.testing.assert_close(model(INPUT_IDS).logits, model.model(INPUT_IDS)[0])


def test_patch_float32_head(tiny_model_path):
    model = load_plain_model(tiny_model_path())
    with patches.patch_float32_head(model), torch.autocast("cpu", torch.bfloat16):
        assert model(INPUT_IDS).logits.dtype == torch.float32


def test_patch_forward():
    layer = torch.nn.Identity()
    with patches.patch_forward(layer, lambda x: x + 1):
        with patches.patch_forward(layer, lambda x: x + 2):
            assert layer(0) == 2
        assert layer(0) == 1
    assert layer(0) == 0


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_disable_variable_turns_off_every_patch(tiny_model_path, architecture, monkeypatch):
    arguments = [group.prompt for group in GROUPS], torch.full((3, 2, 5), 0.3), 1.0
    expected_tokens = generate_tokens(CausalLMPolicy(tiny_model_path(architecture)), *arguments)
    monkeypatch.setenv("RLHF_DISABLE_PATCHES", "1")
    policy, plain = (
        CausalLMPolicy(tiny_model_path(architecture)),
        load_plain_model(tiny_model_path(architecture)),
    )
    assert policy.model.config._attn_implementation == "sdpa" and not policy.runner.packed
    assert not get_patched_classes(policy.model)
    expected = compute_plain_log_probs(plain, GROUPS)
    torch.testing.assert_close(policy.compute_log_probs(GROUPS), expected)
    assert generate_tokens(policy, *arguments) == expected_tokens
