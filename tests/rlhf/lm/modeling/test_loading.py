"""Checkpoints that need special handling load correctly, or are refused in one line."""

import json

import pytest
import torch
from model_families import save_checkpoint
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlhf.lm.modeling.loading import load_model
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.rewards import load_reward
from rlhf_data import InputError

pytestmark = pytest.mark.usefixtures("cpu", "float32")


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, "quantized with gptq"),
        ({"quantization_config": {"load_in_4bit": True}}, "quantized with bitsandbytes"),
        ({"intermediate_size": 48}, "shape contradicts its config.json"),
        ({"num_hidden_layers": 3}, r"it has no model\.layers\.2"),
        ({"hidden_size": "wide"}, "cannot load the model"),
        ({"model_type": "no_such_type"}, "cannot load the model"),
    ],
)
def test_load_model_rejects_an_unusable_config(tmp_path, changes, message):
    path = save_checkpoint(tmp_path, "llama")
    update_config(tmp_path, **changes)
    with pytest.raises(InputError, match=message):
        load_model(AutoModelForCausalLM, path)


def test_load_model_dequantizes_fp8_and_exports_plain_weights(tmp_path):
    path = save_checkpoint(tmp_path / "base", "llama")
    weights = load_file(tmp_path / "base" / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights[f"{name}_scale_inv"] = torch.full([size // 16 for size in weights[name].shape], 0.5)
        weights[name] = weights[name].to(torch.float8_e4m3fn)
    save_file(weights, tmp_path / "base" / "model.safetensors")
    quantization = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    update_config(tmp_path / "base", quantization_config=quantization)
    CausalLMPolicy(path).save(tmp_path / "model")
    exported, name = AutoModelForCausalLM.from_pretrained(tmp_path / "model"), "mlp.up_proj.weight"
    expected = 0.5 * weights[f"model.layers.0.{name}"].float()
    assert torch.equal(exported.model.layers[0].get_parameter(name), expected)


@pytest.mark.parametrize(
    ("family", "num_labels", "message"), [("gpt2", 1, "no lm_head"), ("bert", None, "an encoder")]
)
def test_load_model_rejects_a_model_that_cannot_generate(tmp_path, family, num_labels, message):
    with pytest.raises(InputError, match=message):
        load_model(AutoModelForCausalLM, save_checkpoint(tmp_path, family, num_labels))


def test_load_reward_rejects_a_model_with_no_head(tiny_model_path):
    with pytest.raises(InputError, match="no classification head"):
        load_reward(tiny_model_path())


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("tokenizer*", "no tokenizer files|no end token"), ("*.safetensors", "cannot load")],
)
def test_policy_rejects_a_damaged_directory(tmp_path, pattern, message):
    path = save_checkpoint(tmp_path, "gpt2")
    for file in tmp_path.glob(pattern):
        file.unlink() if "token" in pattern else file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=message):
        CausalLMPolicy(path)


def test_policy_rejects_a_missing_directory(tmp_path):
    with pytest.raises(InputError, match="cannot load the model"):
        CausalLMPolicy(str(tmp_path / "missing"))


def test_load_model_never_reads_a_pickle(tmp_path):
    path = save_checkpoint(tmp_path, "llama")
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"model\.safetensors"):
        load_model(AutoModelForCausalLM, path)


def test_load_tokenizer_rejects_an_eos_token_with_no_embedding(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(save_checkpoint(tmp_path, "llama"))
    tokenizer.add_special_tokens({"eos_token": "<end>"})
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no embedding for its EOS token '<end>'"):
        CausalLMPolicy(str(tmp_path))
