import pytest
import torch
from packing_cases import (
    GROUPS,
    assert_same_values_and_gradients,
    compute_plain_log_probs,
    compute_plain_logits,
    load_plain_model,
    save_model,
)
from torch.distributions import Categorical, kl_divergence

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.policy import CausalLMPolicy, get_response_lengths
from rlhf.lm.packing import logits

pytestmark = pytest.mark.usefixtures("float32")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(logits, "MAX_CPU_LOGITS", 2000)
    monkeypatch.setattr(logits, "MAX_GPU_LOGITS", 2000)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_compute_log_probs_covers_only_targets_of_loss_mask(tiny_model_path, architecture):
    policy, loss_mask = (
        CausalLMPolicy(tiny_model_path(architecture)),
        [True, False, False, True, True],
    )
    groups = [TokenizedGroup([0, 7], [[20, 21, 22, 23, 1]], loss_mask), GROUPS[1]]
    expected = compute_plain_log_probs(load_plain_model(tiny_model_path(architecture)), groups)
    expected = expected[loss_mask + [True] * 6]
    assert get_response_lengths(groups) == [3, 4, 2]
    torch.testing.assert_close(policy.compute_log_probs(groups).cpu(), expected)
    torch.testing.assert_close(
        policy.compute_sequence_log_probs(groups)[0].cpu(), expected[:3].sum()
    )


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("granite", {"logits_scaling": 6.0}),
        ("gemma3_text", {"head_dim": 8, "final_logit_softcapping": 0.5}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ],
)
def test_compute_token_statistics_in_chunks_matches_plain_logits(tmp_path, architecture, overrides):
    path = save_model(tmp_path, architecture, **overrides)
    policy, plain, saved_shapes = CausalLMPolicy(path), load_plain_model(path), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: saved_shapes.append(tensor.shape) or tensor, lambda tensor: tensor
    ):
        statistics = policy.compute_token_statistics(GROUPS, 0.7, with_entropy=True)
    assert not any(plain.config.vocab_size in shape for shape in saved_shapes)
    expected_entropy = Categorical(logits=compute_plain_logits(plain, GROUPS) / 0.7).entropy()
    torch.testing.assert_close(statistics.entropy.cpu(), expected_entropy)
    assert not statistics.entropy.requires_grad
    torch.testing.assert_close(statistics.hidden_states, policy.compute_logits(GROUPS)[1])
    expected = compute_plain_log_probs(plain, GROUPS, 0.7)
    assert_same_values_and_gradients(policy.model, statistics.log_probs, plain, expected)


@pytest.mark.parametrize("lora", [None, pytest.param(LoraOptions(rank=2), marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_compute_token_kls_matches_categorical_kl(tiny_model_path, lora, is_chunked, request):
    if is_chunked:
        request.getfixturevalue("small_chunks")
    policy = CausalLMPolicy(tiny_model_path())
    policy.prepare_for_training(lora)
    assert policy.compute_token_kls(GROUPS).abs().max() < 1e-6
    for weight in policy.model.parameters():
        weight.data += 0.05 * weight.requires_grad * torch.randn_like(weight)
    expected = kl_divergence(
        Categorical(logits=policy.compute_logits(GROUPS)[0].cpu() / 0.7),
        Categorical(logits=compute_plain_logits(load_plain_model(tiny_model_path()), GROUPS) / 0.7),
    )
    assert expected.min() > 1e-3
    torch.testing.assert_close(policy.compute_token_kls(GROUPS, 0.7).cpu(), expected)
