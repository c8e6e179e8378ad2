"""Selecting the device of a control run."""

import torch

from rlhf.runtime.devices import get_default_device
from rlhf_control.envs.base import EnvSpec
from rlhf_data import InputError


def select_device(name: str, spec: EnvSpec) -> torch.device:
    """Return the device `name`, a value of `--device`.

    `auto` selects the accelerator only if `spec` has image observations: without convolutions, a
    forward pass is too small to repay a transfer at every environment step. MPS is never used,
    because it has no `log_ndtr` kernel and is not thread-safe.
    """
    default = get_default_device()
    if name == "auto":
        return default if spec.image_shapes and default.type != "mps" else torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"--device is {name!r}: give auto, cpu, cuda or cuda:INDEX") from None
    if device.type == "mps":
        raise InputError("--device mps is not supported for control: use --device cpu")
    if device.type == "cpu":
        return device
    if device.type != default.type or (device.index or 0) >= torch.accelerator.device_count():
        raise InputError(f"--device {name} is not available: the default device is {default}")
    return default if device.index is None else device
