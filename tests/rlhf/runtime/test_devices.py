import psutil
import pytest
import torch

from rlhf.runtime import devices
from rlhf_data import InputError

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("precision", "launcher_command", "has_bfloat16", "expected"),
    [
        ("", None, True, torch.bfloat16),
        ("", None, False, torch.float32),
        ("bf16", None, False, torch.bfloat16),
        ("no", None, True, torch.float32),
        ("no", "accelerate launch recipe.py", True, torch.bfloat16),
        ("no", "accelerate launch --mixed_precision=no recipe.py", True, torch.float32),
    ],
)
def test_compute_dtype_follows_explicit_mixed_precision(
    monkeypatch, request, precision, launcher_command, has_bfloat16, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", precision)
    monkeypatch.delenv("ACCELERATE_DYNAMO_BACKEND", raising=False)
    if launcher_command:
        monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "NO")
        monkeypatch.setattr(psutil.Process, "cmdline", lambda _: launcher_command.split())
    devices._is_mixed_precision_explicit.cache_clear()
    request.addfinalizer(devices._is_mixed_precision_explicit.cache_clear)
    assert devices.get_compute_dtype(CPU) == expected


def test_compute_dtype_refuses_fp16(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    with pytest.raises(InputError, match="fp16 is not supported"):
        devices.get_compute_dtype(CPU)
