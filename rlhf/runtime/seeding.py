"""Deriving independent random streams from a run's seed."""

import numpy as np


def derive_seed(*keys: int) -> int:
    """Return a seed below 2**30 that depends on every key.

    Torch's CPU generator keeps only the low 32 bits of a seed, so keys cannot be packed into the
    high bits. The headroom lets a batch of environments count up from the result.

    Args:
        keys: Non-negative integers, such as the run's seed, a step and a stream number.
    """
    return int(np.random.default_rng(keys).integers(2**30))
