import pytest
import torch
from torch.distributions import Categorical

from rlhf.lm.packing import kernels
from rlhf.lm.packing.fast_cuda import uses_fast_cuda


@pytest.fixture(params=["blocks", "fused"])
def variant(request, monkeypatch):
    """Select the functions for a CPU, or those that CUDA compiles, here without compiling."""
    if request.param == "fused":
        monkeypatch.setattr(kernels, "uses_fast_cuda", lambda _: True)
        monkeypatch.setattr(kernels, "should_compile", lambda _: True)
        monkeypatch.setattr(kernels, "compile_function", lambda function: function)


def assert_same_output_and_gradients(output, expected, inputs):
    weights = torch.randn_like(expected)
    torch.testing.assert_close(output, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, inputs, weights) for x in (output, expected))
    )


@pytest.mark.usefixtures("variant")
def test_select_log_probs_and_compute_entropy_match_categorical():
    torch.manual_seed(0)
    logits, token_ids = torch.randn(40, 9, requires_grad=True), torch.randint(9, (40,))
    distribution = Categorical(logits=logits / 0.7)
    torch.testing.assert_close(kernels.compute_entropy(logits, 0.7), distribution.entropy())
    log_probs = kernels.select_log_probs(logits, token_ids, 0.7)
    assert_same_output_and_gradients(log_probs, distribution.log_prob(token_ids), [logits])


@pytest.mark.usefixtures("variant")
def test_compute_rms_norm_matches_its_definition():
    torch.manual_seed(0)
    states, weight = torch.randn(2, 5, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    expected = weight * states / (states.square().mean(-1, keepdim=True) + 0.1).sqrt()
    output = kernels.compute_rms_norm(states, weight, 0.1)
    assert_same_output_and_gradients(output, expected, [states, weight])


def test_uses_fast_cuda_needs_a_cuda_device_and_the_variable(monkeypatch):
    monkeypatch.delenv("RLHF_FAST_CUDA", raising=False)
    assert not uses_fast_cuda(torch.device("cuda"))
    monkeypatch.setenv("RLHF_FAST_CUDA", "1")
    assert uses_fast_cuda(torch.device("cuda")) and not uses_fast_cuda(torch.device("cpu"))
