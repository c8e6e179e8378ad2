"""Copying training state to host memory, so that it can be written while training changes it."""

from collections.abc import Callable, Mapping
from typing import Any

import psutil
import torch

MIN_SNAPSHOT_BYTES = 2**28
"""A smaller state is written in about half a second or less."""
MAX_MEMORY_FRACTION = 0.25
"""The most of the available host memory that a snapshot may take."""


def create_snapshot(state: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return a deep copy of `state` on the CPU, or None if it is small or memory is short."""
    sizes: list[int] = []
    _map_tensors(lambda tensor: sizes.append(tensor.nbytes), state)
    max_bytes = MAX_MEMORY_FRACTION * psutil.virtual_memory().available
    if not MIN_SNAPSHOT_BYTES <= sum(sizes) <= max_bytes:
        return None
    return dict(_map_tensors(lambda tensor: tensor.detach().to("cpu", copy=True), state))


def _map_tensors(function: Callable[[torch.Tensor], Any], node: Any) -> Any:
    if isinstance(node, Mapping):
        return {key: _map_tensors(function, child) for key, child in node.items()}
    if isinstance(node, list | tuple):
        children = [_map_tensors(function, child) for child in node]
        return children if isinstance(node, list) else tuple(children)
    return function(node) if isinstance(node, torch.Tensor) else node
