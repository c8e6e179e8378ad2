"""LoRA targets, adapter export, and adapter directories as models."""

import json
import shutil

import pytest
import torch
from model_families import perturb_trainable_parameters, save_checkpoint
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.lm.modeling.loading import get_trainable_parameters
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf_data import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cpu", "float32")]

GROUP = TokenizedGroup([0, 40, 41], [[50, 51, 52, 1]])
TOKEN_IDS = torch.tensor([GROUP.prompt + GROUP.responses[0]])


def create_adapted_policy(path, options=None):
    policy = CausalLMPolicy(str(path))
    policy.prepare_for_training(options or LoraOptions(rank=2, alpha=6))
    perturb_trainable_parameters(policy.model)
    return policy


def compute_plain_log_probs(model):
    log_probs = model(input_ids=TOKEN_IDS).logits[0, 2:-1].log_softmax(-1)
    return log_probs.gather(-1, TOKEN_IDS[0, 3:, None]).squeeze(-1)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "family", ["llama", "gpt2", "mixtral", "qwen2_moe", "gpt_oss", "llama4_text", "falcon_h1"]
)
def test_adapter_export_gives_our_log_probs_in_peft_and_transformers(tmp_path, family):
    policy = create_adapted_policy(save_checkpoint(tmp_path / "base", family))
    expected = policy.compute_log_probs([GROUP])
    expected.sum().backward()
    assert all(weight.grad.any() for weight in get_trainable_parameters(policy.model).values())
    with policy.reference() as reference:
        assert (reference.compute_log_probs([GROUP]) - expected).abs().max() > 0.005
    policy.save(tmp_path / "model")
    for model in (
        AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter"),
        AutoModelForCausalLM.from_pretrained(tmp_path / "model"),
    ):
        assert_close(compute_plain_log_probs(model), expected)
    for other in (policy, CausalLMPolicy(str(tmp_path / "adapter"))):
        assert_close(other.compute_log_probs([GROUP]), expected)


@pytest.mark.parametrize(
    ("family", "targets", "expected_count"),
    [
        ("llama", ("q_proj", "v_proj"), 2 * (32 + 32 + 32 + 16)),
        ("llama", ("layers.1.mlp",), 3 * (32 + 64)),
        ("mixtral", ("experts",), 2 * 4 * (32 + 128 + 64 + 32)),
        ("mixtral", ("w2",), 2 * 4 * (64 + 32)),
        ("mixtral", ("all-linear",), 2 * (64 + 48 + 48 + 64)),
        ("mixtral", (), 2 * (64 + 48 + 48 + 64) + 2 * 4 * (32 + 128 + 64 + 32)),
    ],
)
def test_add_adapters_selects_the_target_modules(tmp_path, family, targets, expected_count):
    """`expected_count` is the sum of input and output features over the adapted matrices."""
    policy = create_adapted_policy(save_checkpoint(tmp_path, family), LoraOptions(3, 5, targets))
    weights = get_trainable_parameters(policy.model).values()
    assert sum(weight.numel() for weight in weights) == 3 * expected_count
    assert policy.adapters.peft_config["default"].lora_alpha == 5


def test_add_adapters_names_an_unknown_target_module(tiny_model_path):
    with pytest.raises(InputError, match="'query' matches no layer: choose from down_proj, gate"):
        create_adapted_policy(tiny_model_path(), LoraOptions(target_modules=("q_proj", "query")))


@pytest.mark.parametrize("arguments", [{"rank": 0}, {"alpha": 0}])
def test_lora_options_rejects_values_that_are_not_positive(arguments):
    with pytest.raises(InputError, match="must be positive"):
        LoraOptions(**arguments)


def test_adapter_directory_can_be_trained_further(tiny_model_path, tmp_path, monkeypatch):
    shutil.copytree(tiny_model_path(), tmp_path / "base")
    monkeypatch.chdir(tmp_path)
    first = create_adapted_policy("base")
    first.save(tmp_path / "first" / "model")
    monkeypatch.chdir(tmp_path / "first")  # The base's path must not be relative.
    second = create_adapted_policy("adapter")
    with second.reference() as reference:
        assert_close(reference.compute_log_probs([GROUP]), first.compute_log_probs([GROUP]))
    second.save(tmp_path / "second" / "model")
    reloaded = CausalLMPolicy(str(tmp_path / "second" / "adapter"))
    assert_close(reloaded.compute_log_probs([GROUP]), second.compute_log_probs([GROUP]))
    assert all(weight.requires_grad for weight in reloaded.model.parameters())

    backbone = RewardModel("adapter").model.base_model
    expected = first.model.base_model(TOKEN_IDS).last_hidden_state
    assert_close(backbone(TOKEN_IDS).last_hidden_state, expected)


def test_adapter_saved_by_peft_loads_as_a_policy(tiny_model_path, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(tiny_model_path())
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", use_dora=True)).eval()
    perturb_trainable_parameters(model)
    model.save_pretrained(tmp_path)
    log_probs = CausalLMPolicy(str(tmp_path)).compute_log_probs([GROUP])
    assert_close(log_probs, compute_plain_log_probs(model))


def test_adapter_saved_by_peft_loads_as_a_reward_model(tiny_model_path, tmp_path):
    base = AutoModelForSequenceClassification.from_pretrained(tiny_model_path(), num_labels=1)
    model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS")).eval()
    perturb_trainable_parameters(model)
    model.save_pretrained(tmp_path)
    scores = RewardModel(str(tmp_path)).compute_scores([GROUP])
    assert_close(scores, model(input_ids=TOKEN_IDS).logits[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": "/no/such/base"}, "/no/such/base, which does not exist"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"r": 5}, "does not fit its base"),
        ({"target_modules": ["q_proj", "k_proj"]}, "does not fit its base"),
        ({"target_modules": ["q_proj", "v_proj", "k_proj"]}, "does not fit its base"),
    ],
)
def test_adapter_that_does_not_match_its_base_is_rejected(
    tiny_model_path, tmp_path, changes, message
):
    policy = create_adapted_policy(tiny_model_path(), LoraOptions(2, 4, ("q_proj", "v_proj")))
    policy.save(tmp_path / "model")
    path = tmp_path / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        CausalLMPolicy(str(tmp_path / "adapter"))


def test_get_model_fingerprint_of_an_adapter_depends_on_its_base(tmp_path):
    create_adapted_policy(save_checkpoint(tmp_path / "base", "llama")).save(tmp_path / "model")
    fingerprint = get_model_fingerprint(str(tmp_path / "adapter"))
    save_checkpoint(tmp_path / "base", "llama", initializer_range=0.2)
    assert get_model_fingerprint(str(tmp_path / "adapter")) != fingerprint
