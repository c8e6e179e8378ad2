"""The switch for the code that runs only on CUDA.

It selects FlashAttention, compiled kernels, CUDA graphs, pinned copies and budgets from free
memory. Without it, a GPU runs the same code as a CPU, with fixed budgets.
"""

import os

import torch

ENABLE_VARIABLE = "RLHF_FAST_CUDA"


def uses_fast_cuda(device: torch.device) -> bool:
    """Return whether `device` is a CUDA device and `RLHF_FAST_CUDA` is 1."""
    return device.type == "cuda" and os.environ.get(ENABLE_VARIABLE) == "1"
