"""The dtype, stop tokens and atomicity of an export."""

import errno
import resource
import signal

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from model_families import perturb_trainable_parameters, save_checkpoint
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.rounding import round_stochastically
from rlhf_data import InputError

pytestmark = pytest.mark.usefixtures("cpu", "float32")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@given(value=st.floats(-100, 100, width=32))
def test_round_stochastically_is_unbiased_between_two_neighbors(dtype, value):
    values = torch.full([10_000], value)
    rounded = round_stochastically(values, dtype, torch.Generator().manual_seed(0))
    low, high = rounded.min(), rounded.max()
    assert high == low or high == low.nextafter(high)
    spacing = max(abs(value), torch.finfo(dtype).tiny) * torch.finfo(dtype).eps
    assert abs(rounded.double().mean().item() - value) <= 0.02 * spacing
    assert torch.equal(round_stochastically(rounded.float(), dtype, torch.Generator()), rounded)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_export_model_keeps_a_small_lora_update_in_the_base_dtype(tmp_path, dtype):
    base = save_checkpoint(tmp_path / "base", "llama", dtype=dtype, tie_word_embeddings=True)
    policy = CausalLMPolicy(base)
    policy.prepare_for_training(LoraOptions(rank=2))
    perturb_trainable_parameters(policy.model, std=torch.finfo(dtype).eps / 50)
    policy.save(tmp_path / "model")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "model").dtype == dtype
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("base", "model"))
    assert before.keys() == after.keys() and {weight.dtype for weight in after.values()} == {dtype}
    assert torch.equal(before["model.embed_tokens.weight"], after["model.embed_tokens.weight"])

    exact = CausalLMPolicy(str(tmp_path / "adapter")).model.state_dict()
    start, target, saved = (
        torch.cat([weights[name].float().flatten() for name in before])
        for weights in (before, exact, after)
    )
    update = target - start
    assert (saved - start) @ update / (update @ update) == pytest.approx(1, abs=0.1)
    assert (target.to(dtype) - start) @ update / (update @ update) < 0.6


def test_export_model_saves_full_fine_tuning_in_float32(tmp_path):
    policy = CausalLMPolicy(save_checkpoint(tmp_path / "base", "llama", dtype=torch.bfloat16))
    perturb_trainable_parameters(policy.model, std=1e-6)
    policy.save(tmp_path / "model")
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(reloaded.state_dict(), policy.model.state_dict(), atol=0, rtol=0)
    assert not (tmp_path / "adapter").exists()


def test_export_model_lists_the_end_of_turn_token_as_a_stop_token(tmp_path):
    base = save_checkpoint(tmp_path / "base", "llama", vocab_size=300)
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<end>"]})
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ eos_token }}", "<end>")
    tokenizer.save_pretrained(base)
    policy = CausalLMPolicy(base)
    policy.model.generation_config.update(do_sample=False, top_k=1)  # transformers cannot save it.
    policy.prepare_for_training(LoraOptions())
    policy.save(tmp_path / "model")
    for name in ("model", "adapter"):
        assert GenerationConfig.from_pretrained(tmp_path / name).eos_token_id == [1, 263]


def test_export_model_leaves_nothing_if_the_weights_do_not_fit_on_disk(tiny_model_path, tmp_path):
    policy, limits = CausalLMPolicy(tiny_model_path()), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # Python's default.
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot save the model in .*too large.*--resume"):
            policy.save(tmp_path / "model")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_export_model_keeps_the_previous_export_if_a_write_fails(
    tiny_model_path, tmp_path, monkeypatch
):
    policy = CausalLMPolicy(tiny_model_path())
    policy.prepare_for_training(LoraOptions())
    policy.save(tmp_path / "model")
    previous = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    perturb_trainable_parameters(policy.model)

    def raise_disk_full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("rlhf.lm.modeling.adapters.save_file", raise_disk_full)
        with pytest.raises(InputError, match="No space left"):
            policy.save(tmp_path / "model")
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == previous
    policy.save(tmp_path / "model")
    changed = {path.name for path in previous if path.read_bytes() != previous[path]}
    assert changed == {"model.safetensors", "adapter_model.safetensors"}
