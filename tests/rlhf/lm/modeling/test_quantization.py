import json
import sys
from dataclasses import replace

import pytest
import torch
from model_families import perturb_trainable_parameters, save_checkpoint
from packing_cases import GROUPS, compute_plain_log_probs, load_plain_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from rlhf import lm
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.packing.memory import estimate_activation_bytes
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_metrics
from rlhf_data import InputError

pytestmark = pytest.mark.usefixtures("float32", "cpu")

QLORA = LoraOptions(rank=4, load_in_4bit=True)
FLAGS = {"lora": True, "load_in_4bit": True, "learning_rate": 1e-2}


def load_quantized_policy(path):
    policy = CausalLMPolicy(path, lora=QLORA)
    torch.manual_seed(0)
    policy.prepare_for_training(QLORA)
    perturb_trainable_parameters(policy.model)
    return policy


def get_adapter_gradients(model, log_probs):
    parameters = [x for name, x in model.named_parameters() if ".lora_" in name]
    return torch.autograd.grad(log_probs.sum(), parameters)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_quantized_policy_equals_transformers_4bit_model_and_its_exports(
    tmp_path, monkeypatch, family
):
    from bitsandbytes.nn import modules
    from peft import PeftModel

    path, adapter = save_checkpoint(tmp_path / "base", family), tmp_path / "adapter"
    # On a CPU with bfloat16, the stock layer would select a kernel that has no gradient.
    monkeypatch.setattr(modules, "has_avx512bf16", lambda: True)
    policy = load_quantized_policy(path)
    monkeypatch.setattr(modules, "has_avx512bf16", lambda: False)
    log_probs = policy.compute_log_probs(GROUPS)
    with policy.reference() as reference:
        reference_log_probs = reference.compute_log_probs(GROUPS)
    assert policy.runner.packed
    policy.save(tmp_path / "model")

    settings = BitsAndBytesConfig(**json.loads((adapter / "base_quantization.json").read_text()))
    base = AutoModelForCausalLM.from_pretrained(
        path, quantization_config=settings, device_map="cpu"
    )
    torch.testing.assert_close(reference_log_probs, compute_plain_log_probs(base, GROUPS))
    unquantized_log_probs = compute_plain_log_probs(load_plain_model(path), GROUPS)
    assert (reference_log_probs - unquantized_log_probs).abs().max() > 0.01
    adapted = PeftModel.from_pretrained(base, adapter, is_trainable=True).eval()
    expected = compute_plain_log_probs(adapted, GROUPS)
    torch.testing.assert_close(log_probs, expected)
    assert (log_probs - reference_log_probs).abs().max() > 0.1
    gradients = (
        get_adapter_gradients(policy.model, log_probs),
        get_adapter_gradients(adapted, expected),
    )
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)

    merged = load_plain_model(tmp_path / "model")
    assert not hasattr(merged.config, "quantization_config")
    torch.testing.assert_close(compute_plain_log_probs(merged, GROUPS), expected)
    torch.testing.assert_close(CausalLMPolicy(str(adapter)).compute_log_probs(GROUPS), expected)


@pytest.mark.parametrize(
    ("lora", "expected_bytes"), [(LoraOptions(), 2 * 32 * 64), (QLORA, 32 * 64 // 2)]
)
def test_load_model_reduces_a_lora_base_before_moving_it_to_the_device(
    tmp_path, monkeypatch, lora, expected_bytes
):
    from transformers import PreTrainedModel

    path, sizes = save_checkpoint(tmp_path, "llama", dtype=torch.bfloat16), []

    def record_size(model, device):
        sizes.append(model.model.layers[0].mlp.up_proj.weight.nbytes)
        return model

    monkeypatch.setattr(PreTrainedModel, "to", record_size)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert CausalLMPolicy(path, lora=lora).runner.packed and sizes == [expected_bytes]


def test_estimate_activation_bytes_is_unchanged_by_quantization(tiny_model_path):
    plain, quantized = (CausalLMPolicy(tiny_model_path(), lora=x).model for x in (None, QLORA))
    assert estimate_activation_bytes(quantized) == estimate_activation_bytes(plain)


def test_quantized_policy_in_bfloat16_is_near_float32(tmp_path, monkeypatch):
    path = save_checkpoint(tmp_path / "base", "gpt2", dtype=torch.bfloat16)
    results = []
    for precision in "no", "bf16":
        monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", precision)
        policy = load_quantized_policy(path)
        log_probs = policy.compute_log_probs(GROUPS)
        gradients = get_adapter_gradients(policy.model, log_probs)
        results.append((log_probs, torch.cat([gradient.flatten() for gradient in gradients])))
    for expected, actual in zip(*results, strict=True):
        assert 0 < (actual - expected).norm() < 0.05 * expected.norm()
    policy.save(tmp_path / "model")
    assert load_plain_model(tmp_path / "model").dtype == torch.bfloat16


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_quantized_reward_model_keeps_its_head_and_exports_its_scores(tmp_path, family):
    reward = RewardModel(save_checkpoint(tmp_path / "base", family), lora=QLORA)
    reward.prepare_for_training(QLORA)
    perturb_trainable_parameters(reward.model)
    assert all(x.requires_grad and x.dtype == torch.float32 for x in reward.head_parameters)
    assert any(x.dtype == torch.uint8 for x in reward.model.parameters())
    groups = [TokenizedGroup([0, 7, 8], [[20, 21, 2], [30, 2]])]
    reward.save(tmp_path / "model", center=0.0)
    for name in "model", "adapter":
        scores = RewardModel(str(tmp_path / name)).compute_scores(groups)
        torch.testing.assert_close(scores, reward.compute_scores(groups))


@pytest.mark.slow
def test_train_dpo_on_a_4bit_base_learns_and_resumes_exactly(
    tiny_model_path, synthetic_preferences_path, tmp_path, monkeypatch
):
    save_run_checkpoint = RunDirectory.save_checkpoint

    def save_and_interrupt(run, state):
        save_run_checkpoint(run, state)
        raise KeyboardInterrupt

    flags = FLAGS | {"batch_size": 16, "held_out": 0.5, "max_new_tokens": 1}
    config = lm.DPOConfig(
        model=tiny_model_path(), data=synthetic_preferences_path, out=tmp_path / "whole", **flags
    )
    assert lm.train_dpo(config)["accuracy"] > 0.8
    assert read_metrics(config.out)[0]["loss"] == pytest.approx(0.6931, abs=1e-4)
    config = replace(config, out=tmp_path / "resumed")
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(RunDirectory, "is_checkpoint_due", lambda _: True)
        patches.setattr(RunDirectory, "save_checkpoint", save_and_interrupt)
        lm.train_dpo(config)
    lm.train_dpo(replace(config, resume=True))
    whole, resumed = (tmp_path / name / "model/model.safetensors" for name in ("whole", "resumed"))
    assert whole.read_bytes() == resumed.read_bytes()
    assert (config.out / "adapter/base_quantization.json").exists()


def test_train_ppo_on_a_4bit_base_starts_at_its_reference(tiny_model_path, tmp_path):
    RewardModel(tiny_model_path()).save(tmp_path / "reward", center=1.0)
    config = lm.PPOConfig(
        model=tiny_model_path(),
        data=[{"prompt": "q"}],
        reward=str(tmp_path / "reward"),
        out=tmp_path / "run",
        **FLAGS | {"held_out": 0, "episodes": 8, "batch_size": 4, "max_new_tokens": 3},
    )
    lm.train_ppo(config)
    first, second = read_metrics(config.out)
    assert first["kl"] == 0 and second["kl"] != 0


@pytest.mark.parametrize("family", ["mixtral", "falcon_h1"])
def test_quantize_model_refuses_layers_that_bitsandbytes_lacks(tmp_path, family):
    with pytest.raises(InputError, match=f"--load-in-4bit does not support {family}"):
        CausalLMPolicy(save_checkpoint(tmp_path, family), lora=QLORA)


def test_load_in_4bit_needs_lora_and_bitsandbytes(tiny_model_path, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="--load-in-4bit needs --lora"):
        lm.SFTConfig(data="data.jsonl", out=tmp_path, load_in_4bit=True)
    monkeypatch.delitem(sys.modules, "rlhf.lm.modeling.quantization", raising=False)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(InputError, match="pip install bitsandbytes"):
        CausalLMPolicy(tiny_model_path(), lora=QLORA)
