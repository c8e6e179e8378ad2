import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import kl_divergence

from rlhf_control.algorithms.buffers import RolloutBatch
from rlhf_control.algorithms.trpo import solve_conjugate_gradient


@given(st.integers(0, 1000), st.integers(1, 12))
def test_conjugate_gradient_matches_dense_solve(seed, size):
    torch.manual_seed(seed)
    root, b = torch.randn(size, size).double(), torch.randn(size).double()
    matrix = root @ root.T + torch.eye(size)
    solution = solve_conjugate_gradient(matrix.mv, b, 2 * size)
    torch.testing.assert_close(solution, torch.linalg.solve(matrix, b), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["Target", "make_discrete_target", "StepCounter"])
@pytest.mark.parametrize("max_kl", [0.001, 0.3])
def test_trpo_update_respects_max_kl(create_toy_env, create_learner, name, max_kl):
    trpo, collector = create_learner(create_toy_env(name), f"policy.max_kl={max_kl}")
    divergences = []
    for _ in range(4):
        rollout = collector.collect_rollout(16).rollout
        batch = RolloutBatch.from_rollout(rollout, torch.randn(16, 8), trpo.config)
        with torch.no_grad():
            before, _ = trpo.policy(batch.observations)
        trpo.train_on_batch(batch, step_scale=1, entropy_coefficient=0.01)
        divergences.append(kl_divergence(before, trpo.policy(batch.observations)[0]).mean().item())
    assert max_kl / 10 < max(divergences) <= max_kl * 1.0001


@pytest.mark.parametrize("name", ["Target", "make_discrete_target"])
def test_fisher_operator_matches_kl_hessian(create_toy_env, create_learner, name):
    trpo, collector = create_learner(create_toy_env(name))
    parameters = trpo.actor_parameters
    for parameter in parameters:
        parameter.data += 0.2 * torch.randn_like(parameter)
    rollout = collector.collect_rollout(8).rollout
    batch = RolloutBatch.from_rollout(rollout, torch.zeros(8, 8), trpo.config)
    with torch.no_grad():
        reference, _ = trpo.policy(batch.observations)
    kl = kl_divergence(reference, trpo.policy(batch.observations)[0]).mean()
    gradients = torch.autograd.grad(kl, parameters, create_graph=True)
    gradient = torch.cat([tensor.flatten() for tensor in gradients])
    v = torch.randn_like(gradient)
    products = torch.autograd.grad(gradient @ v, parameters)
    expected = torch.cat([tensor.flatten() for tensor in products])
    actual = trpo.create_fisher_operator(batch)(v) - trpo.config.cg_damping * v
    assert (actual - expected).norm() < 1e-4 * expected.norm()
