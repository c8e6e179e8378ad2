"""FSDP: under `accelerate launch --use_fsdp`, each rank holds a shard of every trained block.

Embeddings, heads and frozen models are replicated. In training, every rank must make the same
number of passes through a sharded model, which `iter_local_microbatches` ensures. All other passes
run under `unshard_parameters`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from rlhf.lm.packing.patches import get_blocks
from rlhf.runtime import distributed
from rlhf_data import InputError


def shard_model(model: Any, packed: bool) -> None:
    """Shard the blocks of `model` if the launcher requested FSDP, which needs `packed` passes."""
    if (
        distributed.get_world_size() == 1
        or os.environ.get("ACCELERATE_USE_FSDP", "").lower() != "true"
    ):
        return
    blocks = get_blocks(model)
    if not packed or not blocks:
        raise InputError(f"{type(model).__name__} cannot be sharded: launch without FSDP")
    mesh = init_device_mesh(model.device.type, (distributed.get_world_size(),))
    for block in blocks:
        sharded = fully_shard(block, mesh=mesh, reshard_after_forward=True)
        sharded.set_gradient_divide_factor(1)  # Losses are already divided by the batch size.
        sharded.set_force_sum_reduction_for_comms(True)


@contextmanager
def unshard_parameters(*models: nn.Module) -> Iterator[None]:
    """Gather the weights, so that each rank can make independent passes without gradients."""
    blocks = [x for model in models for x in model.modules() if isinstance(x, FSDPModule)]
    for block in blocks:
        block.set_reshard_after_forward(False)
        block.unshard()
    try:
        yield
    finally:
        for block in blocks:
            block.set_reshard_after_forward(True)
            block.reshard()


def is_sharded(tensor: Tensor) -> bool:
    return isinstance(tensor, DTensor)


def to_float(tensor: Tensor) -> float:
    return float(tensor.full_tensor() if isinstance(tensor, DTensor) else tensor)


def gather_state(state: Any) -> Any:
    """Return nested `state` with its sharded tensors gathered on rank 0. Every rank calls this."""
    if isinstance(state, dict):
        return {name: gather_state(value) for name, value in state.items()}
    if not isinstance(state, DTensor):
        return state
    full_tensor = state.full_tensor()
    return full_tensor.cpu() if distributed.is_main_process() else None


@torch.no_grad()
def shard_like(tensor: Tensor, weight: Tensor) -> Tensor:
    """Return this rank's shard of `tensor` if it has the shape of the sharded `weight`."""
    if isinstance(weight, DTensor) and tensor.shape == weight.shape:
        return distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)
    return tensor
