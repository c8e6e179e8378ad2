import pytest
import torch
from stable_baselines3.common.sb2_compat import rmsprop_tf_like

from rlhf_control.algorithms.optimizers import Muon, RMSpropTFLike, orthogonalize_matrix


def test_rmsprop_matches_stable_baselines():
    actual, expected = (torch.linspace(-1, 1, 5).requires_grad_() for _ in range(2))
    reference = rmsprop_tf_like.RMSpropTFLike([expected], 0.01, alpha=0.99, eps=1e-5)
    for parameter, optimizer in (actual, RMSpropTFLike([actual], 0.01)), (expected, reference):
        for _ in range(20):
            parameter.grad = parameter.detach() ** 3
            optimizer.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalize_matrix_keeps_singular_vectors(shape):
    matrix = torch.randn(shape, generator=torch.manual_seed(0)) * 100
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    singular_values = left.T @ orthogonalize_matrix(matrix) @ right.T
    assert (singular_values.diag() - 0.95).abs().max() < 0.3
    assert (singular_values - singular_values.diag().diag()).abs().max() < 0.1


def test_muon_matches_torch_on_flattened_convolution():
    """torch scales its step by 0.2 * sqrt(max(shape)) instead of 0.3, and always uses bfloat16."""
    torch.manual_seed(0)
    actual = torch.zeros(6, 3, 2, 2, requires_grad=True)
    expected = torch.zeros(6, 12, requires_grad=True)
    muon = Muon([actual], [actual], lr=0.02)
    reference = torch.optim.Muon(
        [expected], 0.03, 0, momentum=0.9, nesterov=False, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(5):
        expected.grad = torch.randn(6, 12)
        actual.grad = expected.grad.view_as(actual).clone()
        muon.step(), reference.step()
    assert (actual.flatten(1) - expected).norm() < 0.05 * expected.norm()


def test_muon_applies_adam_without_momentum_correction_to_other_parameters():
    torch.manual_seed(0)
    actual, expected = (torch.zeros(3, 4, requires_grad=True) for _ in range(2))
    muon, adam = Muon([actual], [], lr=0.01), torch.optim.Adam([expected])
    for step in range(1, 6):
        actual.grad = expected.grad = torch.randn(3, 4)
        adam.param_groups[0]["lr"] = 0.01 * (1 - 0.9**step)
        muon.step(), adam.step()
    torch.testing.assert_close(actual, expected)


def test_create_optimizer_orthogonalizes_only_hidden_weights(create_toy_env, create_learner):
    algorithm, _ = create_learner(create_toy_env("StepCounter"), algorithm="a2c")
    hidden_shapes = {tuple(weight.shape) for weight in algorithm.optimizer.hidden_weights}
    assert hidden_shapes == {(16, 3, 8, 8), (128, 16 * 3 * 3 + 1)}
