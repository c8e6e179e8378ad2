import pytest
import torch

from rlhf_control import devices
from rlhf_control.envs.base import EnvSpec
from rlhf_data import InputError

VECTOR_SPEC = EnvSpec(2, is_discrete=True, vector_size=3)
IMAGE_SPEC = EnvSpec(2, is_discrete=True, image_shapes=((1, 8, 8),))


@pytest.fixture
def set_accelerator(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    return lambda name: monkeypatch.setattr(
        devices, "get_default_device", lambda: torch.device(name)
    )


@pytest.mark.parametrize(
    ("accelerator", "name", "spec", "expected"),
    [
        ("cuda", "auto", VECTOR_SPEC, "cpu"),
        ("cuda", "auto", IMAGE_SPEC, "cuda"),
        ("mps", "auto", IMAGE_SPEC, "cpu"),
        ("cuda", "cpu", IMAGE_SPEC, "cpu"),
        ("cuda:1", "cuda", VECTOR_SPEC, "cuda:1"),
        ("cuda", "cuda:1", VECTOR_SPEC, "cuda:1"),
    ],
)
def test_select_device(set_accelerator, accelerator, name, spec, expected):
    set_accelerator(accelerator)
    assert devices.select_device(name, spec) == torch.device(expected)


@pytest.mark.parametrize(
    ("accelerator", "name"), [("cpu", "cuda"), ("cuda", "cuda:2"), ("mps", "mps")]
)
def test_select_device_refuses_unusable_device(set_accelerator, accelerator, name):
    set_accelerator(accelerator)
    with pytest.raises(InputError, match=f"--device {name} is not"):
        devices.select_device(name, IMAGE_SPEC)
