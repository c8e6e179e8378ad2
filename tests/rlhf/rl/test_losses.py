import math

import pytest
import torch

from rlhf.rl.losses import compute_clipped_loss, estimate_kl


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected_loss", "has_gradient"),
    [
        (1.1, 1, -1.1, True),
        (1.5, 1, -1.2, False),
        (1.5, -1, 1.5, True),
        (0.5, 1, -0.5, True),
        (0.5, -1, 0.8, False),
    ],
)
def test_clipped_loss_has_zero_gradient_when_ratio_is_clipped(
    ratio, advantage, expected_loss, has_gradient
):
    log_prob = torch.tensor(math.log(ratio), requires_grad=True)
    loss = compute_clipped_loss(log_prob, torch.tensor(0.0), torch.tensor(advantage), 0.2)
    loss.backward()
    assert loss.item() == pytest.approx(expected_loss) and bool(log_prob.grad) == has_gradient


def test_estimate_kl_has_the_exact_kl_as_its_expectation():
    policy, reference = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([0.2, 0.3, 0.5])
    estimates = estimate_kl(policy.log(), reference.log())
    assert (estimates >= 0).all()
    torch.testing.assert_close(policy @ estimates, policy @ (policy / reference).log())
