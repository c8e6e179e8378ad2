"""The packed row: a batch as one sequence, with each prompt stored once and no padding.

The row is `prefix, prompt, response, response, ..., prompt, response, ...`, where the prefix is
what all prompts start with, such as a system message. Each token keeps the position that it has in
its own sequence. A response attends to the prefix, its prompt and itself.

Shapes: L is the number of tokens in the row.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rlhf.lm.data.groups import TokenizedGroup, get_common_prefix_length
from rlhf.lm.packing.fast_cuda import uses_fast_cuda

type PositionSelector = Callable[[TokenizedGroup, list[int]], Sequence[int]]
"""Maps `(group, response)` to the positions in `group.prompt + response` whose outputs are read."""

type Indices = NDArray[np.int64]


@dataclass(frozen=True)
class PackedLayout:
    """The structure of a packed row. It is on the host, so reading it never waits for a GPU."""

    token_ids: Indices  # [L]
    positions: Indices  # [L]
    branches: Indices
    """[L]: k for the tokens of a group's k-th response, and 0 for the prefix and the prompts."""
    sizes: list[int]
    """The token count of the prefix, and then of each group without the prefix."""
    sequences: list[Indices]
    """For each response, the row indices of the tokens of `prompt + response`."""
    output_indices: Indices
    """The row indices of the selected positions."""
    attention_plans: dict[Hashable, Any] = field(default_factory=dict)
    """Masks and indices on the device. The first layer builds them, and the others reuse them."""


def pack_groups(
    groups: Sequence[TokenizedGroup], select_positions: PositionSelector, share_prefix: bool = True
) -> PackedLayout:
    """Lay out groups as one row.

    Args:
        groups: At least one group.
        select_positions: Selects the positions whose outputs are read.
        share_prefix: Whether to store the common prefix of the prompts once.
    """
    prompts = [group.prompt for group in groups]
    prefix_length = get_common_prefix_length(prompts) if share_prefix and len(groups) > 1 else 0
    segments = [(prompts[0][:prefix_length], 0, 0)]  # Token ids, first position, branch.
    sequences, output_indices, row_length = [], [], prefix_length
    for group in groups:
        segments.append((group.prompt[prefix_length:], prefix_length, 0))
        prompt_start, row_length = row_length, row_length + len(group.prompt) - prefix_length
        prompt_indices = np.r_[:prefix_length, prompt_start:row_length]
        for branch, response in enumerate(group.responses, start=1):
            segments.append((response, len(group.prompt), branch))
            sequence = np.r_[prompt_indices, row_length : row_length + len(response)]
            sequences.append(sequence)
            output_indices.append(sequence[np.asarray(select_positions(group, response), np.int64)])
            row_length += len(response)
    return PackedLayout(
        token_ids=np.fromiter(chain.from_iterable(ids for ids, _, _ in segments), np.int64),
        positions=np.concatenate([start + np.arange(len(ids)) for ids, start, _ in segments]),
        branches=np.concatenate([np.full(len(ids), branch) for ids, _, branch in segments]),
        sizes=[prefix_length, *(len(group) - prefix_length for group in groups)],
        sequences=sequences,
        output_indices=np.concatenate(output_indices),
    )


def copy_to_device(
    values: ArrayLike, device: torch.device, dtype: torch.dtype = torch.long
) -> Tensor:
    """Return host `values` as a tensor on `device`, without waiting for queued CUDA kernels."""
    tensor = torch.as_tensor(np.asarray(values), dtype=dtype)
    if uses_fast_cuda(device):
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
