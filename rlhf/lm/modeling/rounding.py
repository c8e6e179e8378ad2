"""Stochastic rounding, which keeps a weight update that is smaller than the spacing of a dtype."""

import torch
from torch import Tensor


def round_stochastically(values: Tensor, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    """Round each value to one of its two neighbors in `dtype`, with no bias in expectation.

    A value that `dtype` represents exactly is unchanged. Rounding to the nearest neighbor would
    return a pretrained weight for every update below half the spacing: 0.2% to 0.4% in bfloat16.

    Args:
        values: A float32 tensor of any shape.
        dtype: The 16-bit floating-point type of the result.
        generator: The source of randomness, on the device of `values`.
    """
    nearest = values.to(dtype)
    residual = values - nearest
    other = nearest.nextafter(torch.full_like(nearest, torch.inf).copysign(residual).to(dtype))
    probability = residual.div_(other.float() - nearest)
    uniform_samples = torch.rand(values.shape, generator=generator, device=values.device)
    return torch.where(uniform_samples < probability, other, nearest)
