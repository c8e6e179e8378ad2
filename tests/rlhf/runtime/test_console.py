import pytest
import torch
from safetensors import SafetensorError

from rlhf.runtime.console import handle_user_errors, round_metric


@pytest.mark.parametrize(
    "error",
    [
        OSError(28, "No space left on device"),
        SafetensorError("Error while serializing: I/O error: File too large (os error 27)"),
        Exception("No space left on device (os error 28)"),
    ],
)
def test_handle_user_errors_prints_full_disk_as_one_line(error, capsys):
    with pytest.raises(SystemExit, match="2"), handle_user_errors():
        raise error
    assert capsys.readouterr().err == f"error: {error}\n"


def test_handle_user_errors_prints_advice_when_gpu_is_out_of_memory(capsys):
    with pytest.raises(SystemExit, match="2"), handle_user_errors():
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB.")
    (line,) = capsys.readouterr().err.splitlines()
    assert "--lora" in line


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_handle_user_errors_prints_advice_when_a_host_allocation_fails(allocate, capsys):
    with pytest.raises(SystemExit, match="2"), handle_user_errors():
        allocate(2**60)  # Larger than any address space, so no memory is touched.
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: this machine ran out of memory") and "--load-in-4bit" in line


def test_handle_user_errors_propagates_other_exceptions():
    with pytest.raises(KeyError), handle_user_errors():
        raise KeyError("bug")


def test_round_metric_rounds_nested_floats():
    metrics = {"interval": [0.123456, 12345.6], "count": 123456}
    assert round_metric(metrics) == {"interval": [0.1235, 12346], "count": 123456}
