from itertools import chain
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlhf.lm import SFTConfig
from rlhf.lm.training.batching import iter_batches
from rlhf.lm.training.optimizer import ScheduledOptimizer
from rlhf_data import InputError


def create_optimizer(total_steps=4, **flags):
    parameters = {"matrix": torch.ones(2, 2), "bias": torch.ones(2), "head": torch.ones(2)}
    config = SFTConfig(data="unused", out=Path(), **flags)
    optimizer = ScheduledOptimizer({"model": parameters}, config, total_steps, [parameters["head"]])
    return optimizer, parameters


def apply_gradient(optimizer, parameters, value):
    for parameter in parameters.values():
        parameter.grad = torch.full_like(parameter, value)
    return optimizer.step()


@pytest.mark.parametrize(
    ("schedule", "warmup_ratio", "expected"),
    [
        ("linear", 0, [1, 0.75, 0.5, 0.25]),
        ("cosine", 0, [1, 0.8536, 0.5, 0.1464]),
        ("constant", 0.75, [0.25, 0.5, 0.75, 1]),
    ],
)
def test_step_follows_the_schedule(schedule, warmup_ratio, expected):
    optimizer, parameters = create_optimizer(
        learning_rate=1.0, lr_schedule=schedule, warmup_ratio=warmup_ratio
    )
    rates = [apply_gradient(optimizer, parameters, 1.0)["learning_rate"] for _ in range(4)]
    assert rates == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("lora", "head_change"), [(False, 0.1), (True, 0.01)])
def test_step_uses_the_given_learning_rate(lora, head_change):
    optimizer, parameters = create_optimizer(learning_rate=0.01, warmup_ratio=0, lora=lora)
    assert apply_gradient(optimizer, parameters, 2.0)["grad_norm"] == pytest.approx(32**0.5)
    changes = [1 - parameter.mean().item() for parameter in parameters.values()]
    assert changes == pytest.approx([0.01, 0.01, head_change], abs=1e-6)


def test_weight_decay_applies_to_matrices_only():
    optimizer, parameters = create_optimizer(learning_rate=0.1, warmup_ratio=0, weight_decay=0.5)
    apply_gradient(optimizer, parameters, 0.0)
    assert [x.mean().item() for x in parameters.values()] == pytest.approx([0.95, 1, 1])


def test_step_refuses_a_gradient_that_is_not_finite():
    with pytest.raises(InputError, match="diverged"):
        apply_gradient(*create_optimizer(), float("nan"))


@given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 3), st.integers(0, 30))
def test_iter_batches_visits_each_item_once_an_epoch_and_resumes(count, batch_size, epochs, skip):
    batches = list(iter_batches(range(count), batch_size, epochs * count, seed=1))
    order = list(chain(*batches))
    for start in range(0, epochs * count, count):
        assert sorted(order[start : start + count]) == list(range(count))
    assert list(iter_batches(range(count), batch_size, epochs * count, 1, skip)) == batches[skip:]
