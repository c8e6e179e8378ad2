"""The order in which data is visited."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain, count, islice

import numpy as np


def iter_batches[T](
    items: Sequence[T], batch_size: int, total: int, seed: int, skip: int = 0
) -> Iterator[tuple[T, ...]]:
    """Yield batches from one shuffled pass over `items` after another.

    Args:
        items: The data. If it is empty, so is every batch, without end.
        batch_size: Items in each batch but the last.
        total: Items to yield in all.
        seed: Determines the order.
        skip: Batches to omit at the start, for a resumed run.
    """
    if not items:
        return (() for _ in count())
    rng = np.random.default_rng(seed)
    indices = chain.from_iterable(rng.permutation(len(items)).tolist() for _ in count())
    remaining = islice(indices, min(skip * batch_size, total), total)
    return batched((items[index] for index in remaining), batch_size, strict=False)
