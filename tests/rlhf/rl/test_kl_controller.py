import pytest

from rlhf.rl.kl_controller import KLController


def test_update_returns_a_constant_without_a_target():
    controller = KLController(beta=0.1)
    assert [controller.update(kl) for kl in (0, 100)] == [0.1, 0.1]


@pytest.mark.parametrize(("kl", "ratio"), [(6, 1), (9, 1.5), (600, 2), (-1, 0.5)])
def test_update_applies_both_gains_to_the_clipped_ratio(kl, ratio):
    controller = KLController(beta=0.1, kl_target=6)
    assert controller.update(kl) == pytest.approx(0.1 * ratio**2.05)
    assert controller.beta == pytest.approx(0.1 * ratio**0.05)


@pytest.mark.parametrize("initial_beta", [0.01, 1.0])
def test_update_brings_a_lagging_kl_to_its_target(initial_beta):
    controller, kl = KLController(initial_beta, kl_target=5), 0.0
    for _ in range(600):
        kl += 0.1 * (1 / controller.update(kl) - kl)
    assert kl == pytest.approx(5, rel=0.01) and controller.beta == pytest.approx(0.2, rel=0.02)
