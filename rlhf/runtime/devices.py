"""Selecting the device, the compute dtype and the thread count."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import psutil
import torch

from rlhf.runtime import distributed
from rlhf_data import InputError

KERNEL_CACHE_CAPACITY = 192


def get_cpu_count() -> int:
    """Return the number of CPU cores for each local process."""
    return max(1, (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Within the block, limit torch's intra-op parallelism in this thread to `count` threads."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def get_default_device() -> torch.device:
    """Return this rank's accelerator, or the CPU if there is none or the launcher got `--cpu`."""
    if distributed.get_world_size() > 1:
        return torch.device(distributed.get_accelerate_state().device)
    is_cpu_forced = distributed.is_cpu_forced()
    accelerator = (
        None if is_cpu_forced else torch.accelerator.current_accelerator(check_available=True)
    )
    return accelerator or torch.device("cpu")


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype of `accelerate launch --mixed_precision`, or else the best for `device`.

    That is bfloat16 only with native support, because emulated it is slower than float32.
    """
    precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "").lower()
    if precision == "bf16":
        return torch.bfloat16
    if precision == "no" and _is_mixed_precision_explicit():
        return torch.float32
    if precision not in ("", "no"):
        raise InputError(f"--mixed_precision {precision} is not supported: use bf16 or no")
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type == "cpu" and bool(
            torch.cpu.get_capabilities().get("avx512_bf16")
        )
    return torch.bfloat16 if has_bfloat16 else torch.float32


@cache
def _is_mixed_precision_explicit() -> bool:
    """`accelerate launch` exports "no" also when it was not given `--mixed_precision`."""
    if "ACCELERATE_DYNAMO_BACKEND" not in os.environ:  # The launcher always exports it.
        return True
    parent_args = psutil.Process(os.getppid()).cmdline()
    return any(arg.startswith(("--mixed_precision", "--mixed-precision")) for arg in parent_args)


def autocast(device: torch.device) -> torch.autocast:
    """Return a context in which matrix products on `device` run in its compute dtype."""
    return torch.autocast(device.type, torch.bfloat16, get_compute_dtype(device) == torch.bfloat16)


def configure_allocator() -> None:
    """Shrink oneDNN's kernel cache, and make glibc reuse large blocks.

    oneDNN compiles a kernel for each shape, and its default of 1,024 can hold a gigabyte. glibc
    returns each large block to the system, so the next tensor incurs a fault on every page.
    """
    for variable in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(variable, str(KERNEL_CACHE_CAPACITY))
    if platform.libc_ver()[0] == "glibc":
        fast_bins, trim_threshold, mmap_threshold, arena_max = 1, -1, -3, -8  # From malloc.h.
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(mmap_threshold, 2**30)
        mallopt(trim_threshold, 2**30)
        mallopt(arena_max, 1)
        mallopt(fast_bins, 0)  # Fast bins would prevent adjacent free blocks from coalescing.
