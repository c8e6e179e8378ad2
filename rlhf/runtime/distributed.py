"""Data parallelism over the processes that Accelerate or torchrun has started.

Every rank holds the same weights and the global batch. Each computes the gradient of its slice, and
the gradients are summed, so an update equals that of one process however unevenly the batch
divides. With one process, the collectives are no-ops. Objects are sent as JSON, never as pickles.
"""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Reading a run needs no torch, and neither does a judge on a server.
    from torch import Tensor


COLLECTIVE_TIMEOUT = timedelta(hours=2)
"""How long a rank waits in a collective. If one crashes, the launcher terminates the rest."""
GRADIENT_BUCKET_SIZE = 2**24
"""Gradients are all-reduced in buckets of about this many elements."""


def get_rank() -> int:
    return int(os.environ.get("RANK", "0"))


def get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def is_main_process() -> bool:
    """Return whether this is rank 0, which alone writes files, requests labels and prints."""
    return get_rank() == 0


def is_cpu_forced() -> bool:
    """Return whether `accelerate launch` was given `--cpu`."""
    return os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"


def get_accelerate_state() -> Any:
    """Return Accelerate's state. The first call initializes the process group and the device."""
    import torch
    from accelerate import PartialState

    return PartialState(
        cpu=is_cpu_forced() or not torch.accelerator.is_available(), timeout=COLLECTIVE_TIMEOUT
    )


def clear_distributed_env() -> None:
    """Unset the launcher's rank variables, so that no library waits for other ranks."""
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        os.environ.pop(name, None)


def get_rank_slices(count: int) -> list[slice]:
    """Return each rank's contiguous slice of `count` items. A slice may be empty."""
    quotient, remainder = divmod(count, get_world_size())
    bounds = (rank * quotient + min(rank, remainder) for rank in range(get_world_size() + 1))
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def get_local_slice(count: int) -> slice:
    """Return this rank's slice of `count` items."""
    return get_rank_slices(count)[get_rank()]


def distributed_map[T](
    function: Callable[[Sequence[T]], Iterable[Any]], items: Sequence[T]
) -> list[Any]:
    """Return `function(items)` on every rank, with each rank computing its slice.

    Args:
        function: Maps a non-empty slice of `items` to JSON-serializable results.
        items: The same sequence on every rank.
    """
    local_items = items[get_local_slice(len(items))]
    return [
        result
        for rank_results in all_gather_object(list(function(local_items)) if local_items else [])
        for result in rank_results
    ]


def all_gather_object(value: Any) -> list[Any]:
    """Return every rank's JSON-serializable `value`, in rank order."""
    if get_world_size() == 1:
        return [value]
    import torch

    text = torch.frombuffer(bytearray(json.dumps(value) + ",", "ascii"), dtype=torch.uint8)
    return list(json.loads(b"[" + all_gather_tensor(text).numpy().tobytes()[:-1] + b"]"))


def broadcast_object[T](value: T) -> T:
    """Return the main process's JSON-serializable `value` on every rank."""
    main_value: T = all_gather_object(value if is_main_process() else None)[0]
    return main_value


def all_gather_tensor(tensor: Tensor, dim: int = 0) -> Tensor:
    """Concatenate every rank's `tensor` along `dim`, the only dimension whose size may differ."""
    if get_world_size() == 1:
        return tensor
    import torch

    rows = tensor.movedim(dim, 0).to(get_accelerate_state().device)
    counts = all_reduce_sum(
        torch.eye(get_world_size(), dtype=torch.long)[get_rank()] * len(rows)
    ).tolist()
    shards = [rows.new_empty(max(counts), *rows.shape[1:]) for _ in counts]
    padding = rows.new_zeros(max(counts) - len(rows), *rows.shape[1:])
    torch.distributed.all_gather(shards, torch.cat([rows, padding]).contiguous())
    gathered = torch.cat([shard[:count] for shard, count in zip(shards, counts, strict=True)])
    return gathered.movedim(0, dim).contiguous().to(tensor.device)


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Return the sum of `tensor` over ranks, detached from the graph."""
    if get_world_size() == 1:
        return tensor.detach()
    import torch

    total = tensor.detach().to(
        get_accelerate_state().device, memory_format=torch.contiguous_format, copy=True
    )
    torch.distributed.all_reduce(total)
    return total.to(tensor.device)


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` in place with the main process's values."""
    for tensor in tensors if get_world_size() > 1 else ():
        tensor.detach().copy_(
            all_reduce_sum(tensor if is_main_process() else tensor.new_zeros(tensor.shape))
        )


def all_reduce_gradients(weights: Iterable[Tensor]) -> None:
    """Sum the gradients of `weights` over ranks, which must all have the same ones set."""
    if get_world_size() == 1:
        return
    import torch

    buckets: list[list[Tensor]] = [[]]
    for gradient in (weight.grad for weight in weights if weight.grad is not None):
        if sum(member.numel() for member in buckets[-1]) > GRADIENT_BUCKET_SIZE:
            buckets.append([])
        buckets[-1].append(gradient)
    for bucket in filter(None, buckets):
        totals = all_reduce_sum(torch.cat([gradient.flatten() for gradient in bucket]))
        for gradient, total in zip(
            bucket, totals.split([gradient.numel() for gradient in bucket]), strict=True
        ):
            gradient.copy_(total.view(gradient.shape))
