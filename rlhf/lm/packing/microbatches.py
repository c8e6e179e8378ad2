"""Token budgets, and splitting a batch into microbatches that fit them."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.packing.fast_cuda import uses_fast_cuda
from rlhf.lm.packing.memory import (
    estimate_activation_bytes,
    estimate_optimizer_bytes,
    get_free_memory,
)
from rlhf.runtime import distributed
from rlhf.runtime.devices import get_default_device

INFERENCE_TOKEN_BUDGET = 2048
CPU_TRAINING_TOKEN_BUDGET = 1024
"""A CPU is nearly as fast at this size as at twice it, and saves half the activations."""
MIN_CUDA_TOKEN_BUDGET, MAX_CUDA_TOKEN_BUDGET = 256, 16_384
"""Above the maximum, larger passes are no faster."""
ACTIVATION_MEMORY_FRACTION = 0.75
"""The fraction of the free memory. The rest is for logits, temporary tensors and fragmentation."""

_cuda_token_budgets: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""The budget that was computed when each live trainable model was registered."""


def register_trainable_model(model: Any) -> None:
    """Set the CUDA training budget from free memory. Every rank must call this.

    Args:
        model: A model that is ready to train, and whose optimizer has not yet taken a step. It
            is assumed to share each microbatch with the live models registered before it.
    """
    if not uses_fast_cuda(model.device):
        return
    gc.collect()
    models = {model, *_cuda_token_budgets}
    free_bytes = get_free_memory(model.device) - sum(map(estimate_optimizer_bytes, models))
    token_bytes = sum(map(estimate_activation_bytes, models))
    budget = min(distributed.all_gather_object(free_bytes)) * ACTIVATION_MEMORY_FRACTION
    _cuda_token_budgets[model] = max(MIN_CUDA_TOKEN_BUDGET, int(budget / token_bytes))


def get_training_token_budget() -> int:
    """Return how many tokens' activations a pass with gradients may save."""
    if get_default_device().type == "cpu":
        return CPU_TRAINING_TOKEN_BUDGET
    budget = min(_cuda_token_budgets.values(), default=INFERENCE_TOKEN_BUDGET)
    return min(budget, MAX_CUDA_TOKEN_BUDGET)


def get_inference_token_budget() -> int:
    """Return the token budget of a pass without gradients: on CUDA, 512 per GiB of memory."""
    device = get_default_device()
    if not uses_fast_cuda(device):
        return INFERENCE_TOKEN_BUDGET
    total_gib = torch.cuda.get_device_properties(device).total_memory // 2**30
    return max(INFERENCE_TOKEN_BUDGET, min(MAX_CUDA_TOKEN_BUDGET, 512 * total_gib))


def split_by_token_budget(
    groups: Sequence[TokenizedGroup], token_budget: int | None = None
) -> Iterator[slice]:
    """Yield consecutive slices of `groups` within `token_budget`, or of one oversized group.

    Args:
        groups: The batch.
        token_budget: The most tokens in a slice. None selects the inference budget.
    """
    token_budget = token_budget or get_inference_token_budget()
    start = token_count = 0
    for index, group in enumerate(groups):
        if token_count and token_count + len(group) > token_budget:
            yield slice(start, index)
            start, token_count = index, 0
        token_count += len(group)
    if groups:
        yield slice(start, len(groups))


def split_group(group: TokenizedGroup, token_budget: int) -> list[TokenizedGroup]:
    """Split `group` into groups with the same prompt and consecutive responses.

    Each result fits `token_budget` unless it has one response, or its prompt takes more than half
    of the budget. Responses may then total the prompt's length, so that recomputing the prompt
    for each result does not dominate the cost.
    """
    response_budget = max(token_budget - len(group.prompt), len(group.prompt))
    chunks: list[list[list[int]]] = [[]]
    token_count = 0
    for response in group.responses:
        if chunks[-1] and token_count + len(response) > response_budget:
            chunks.append([])
            token_count = 0
        chunks[-1].append(response)
        token_count += len(response)
    return [replace(group, responses=responses) for responses in chunks]


@torch.no_grad()
def compute_in_microbatches(
    function: Callable[[Sequence[TokenizedGroup]], Tensor], groups: Sequence[TokenizedGroup]
) -> Tensor:
    """Return `function(groups)` without gradients, in passes that fit the inference budget.

    Args:
        function: Returns values for each response or token, in order, along dimension 0.
        groups: The batch. Oversized groups are split between responses.
    """
    token_budget = get_inference_token_budget()
    groups = [chunk for group in groups for chunk in split_group(group, token_budget)]
    outputs = [function(groups[x]) for x in split_by_token_budget(groups, token_budget)]
    return torch.cat(outputs) if outputs else torch.empty(0, device=get_default_device())


def iter_local_microbatches(groups: Sequence[TokenizedGroup]) -> Iterator[tuple[slice, int]]:
    """Yield `(group_slice, loss_weight)` for each training microbatch of `groups` on this rank.

    Ranks with fewer microbatches add dummy ones with `loss_weight=0`, because FSDP requires the
    same number of forward and backward passes on every rank.
    """
    rank_slices, rank = distributed.get_rank_slices(len(groups)), distributed.get_rank()
    token_budget = get_training_token_budget()
    microbatches = [list(split_by_token_budget(groups[x], token_budget)) for x in rank_slices]
    offset = rank_slices[rank].start
    yield from ((slice(offset + x.start, offset + x.stop), 1) for x in microbatches[rank])
    yield from [(slice(0, 1), 0)] * (max(map(len, microbatches)) - len(microbatches[rank]))
