"""Sampling responses from the policy's whole distribution.

transformers' `generate` fills unset options from the model's config and then from defaults such as
top-k 50, which biases a measured KL divergence. This loop has no such options. It also reads each
prompt once for all of its responses, and removes finished rows from the batch.

Shapes: G prompts, K responses per prompt, N new tokens, B rows, V vocabulary entries.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from rlhf.lm.generation.decoders import Decoder, PaddedDecoder, SharedPromptDecoder
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.precision import cast_inner_weights, mixed_precision
from rlhf.lm.packing.batches import get_longrope_threshold
from rlhf.lm.packing.fast_cuda import uses_fast_cuda
from rlhf.lm.packing.layout import copy_to_device
from rlhf.lm.packing.memory import estimate_cache_bytes, get_free_memory


@dataclass(frozen=True)
class DecodingLimits:
    """How rows are batched on one type of device."""

    max_rows: int = 256
    step_tokens: int = 48
    """A decoding step takes about as long as a prefill of this many padding tokens."""
    check_interval: int = 1
    """Steps between checks for finished rows. Each check waits for the device."""
    active_fraction: float = 0.875
    """Finished rows are removed when at most this fraction of the batch is unfinished."""
    min_reduced_rows: int = 0
    """Rows are removed only from a larger batch: a small one is bound by reading the weights."""


CPU_LIMITS, GPU_LIMITS = DecodingLimits(), DecodingLimits(step_tokens=1024)
FAST_CUDA_LIMITS = DecodingLimits(
    1024, 1024, check_interval=8, active_fraction=0.5, min_reduced_rows=64
)
MAX_CACHED_TOKENS, CACHE_MEMORY_FRACTION = 32_768, 0.6
"""The limit on the key-value cache: in tokens, or with fast CUDA a fraction of the free memory."""

type Row = tuple[int, int]
"""The index of a prompt, and of one of its responses."""


@torch.no_grad()
def generate_tokens(
    policy: CausalLMPolicy,
    prompt_ids: Sequence[list[int]],
    uniform_samples: Tensor,
    temperature: float,
) -> list[list[list[int]]]:
    """Return K responses to each prompt, each ending at a stop token or after N tokens.

    Args:
        policy: The model to sample from.
        prompt_ids: Token ids of the G prompts.
        uniform_samples: [G, K, N], uniform in [0, 1). Each token is the inverse CDF of its
            sample, so batching affects a response only through floating-point rounding.
        temperature: Divides the logits. 0 selects greedy decoding.
    """
    with cast_inner_weights(policy.model), mixed_precision(policy.model):
        return _generate_all(policy, prompt_ids, uniform_samples, temperature)


def _generate_all(
    policy: CausalLMPolicy, prompts: Sequence[list[int]], samples: Tensor, temperature: float
) -> list[list[list[int]]]:
    _, response_count, max_new_tokens = samples.shape
    threshold = get_longrope_threshold(policy.model)

    def get_phase(index: int) -> tuple[bool, int]:
        """LongRoPE changes its factors above `threshold`, which invalidates a row's cache."""
        if threshold is None or len(prompts[index]) > threshold:
            return True, max_new_tokens
        return False, min(max_new_tokens, threshold + 1 - len(prompts[index]))

    responses: list[list[list[int]]] = [[[] for _ in range(response_count)] for _ in prompts]
    order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
    for (_, limit), indices in groupby(order, get_phase):
        rows = [(index, k) for index in indices for k in range(response_count)]
        for batch in _iter_batches(policy, prompts, rows, limit):
            batch_samples = samples[(*np.transpose(batch), slice(limit))]
            batch_responses = _generate_batch(policy, prompts, batch, batch_samples, temperature)
            for (index, k), response in zip(batch, batch_responses, strict=True):
                responses[index][k] = response
        unfinished = [(i, k) for i, k in rows if policy.stop_ids.isdisjoint(responses[i][k])]
        if limit < max_new_tokens and unfinished:
            extended = [prompts[index] + responses[index][k] for index, k in unfinished]
            remaining = samples[(*np.transpose(unfinished), None, slice(limit, None))]
            continuations = _generate_all(policy, extended, remaining, temperature)
            for (index, k), (continuation,) in zip(unfinished, continuations, strict=True):
                responses[index][k] += continuation
    return responses


def _get_limits(device: torch.device) -> DecodingLimits:
    if uses_fast_cuda(device):
        return FAST_CUDA_LIMITS
    return CPU_LIMITS if device.type == "cpu" else GPU_LIMITS


def _iter_batches(
    policy: CausalLMPolicy, prompts: Sequence[list[int]], rows: list[Row], max_new_tokens: int
) -> Iterator[list[Row]]:
    """Split `rows`, which are sorted by decreasing prompt length, into batches that fit memory."""
    device, is_shared = policy.model.device, policy.runner.packed
    limits, max_tokens = _get_limits(device), float(MAX_CACHED_TOKENS)
    max_padding = float(max_new_tokens * limits.step_tokens)
    if is_shared and uses_fast_cuda(device):
        cache_bytes = CACHE_MEMORY_FRACTION * get_free_memory(device)
        max_tokens, max_padding = cache_bytes / estimate_cache_bytes(policy.model), math.inf
    batch: list[Row] = []
    token_count = padding = 0
    for index, k in rows:
        width = len(prompts[batch[0][0] if batch else index])
        if k == 0 or not batch or not is_shared:
            token_count += width
        if k == 0:
            padding += width - len(prompts[index])
        token_count += max_new_tokens
        is_full = len(batch) == limits.max_rows
        if batch and (is_full or token_count > max_tokens or padding > max_padding):
            yield batch
            batch, token_count, padding = [], len(prompts[index]) + max_new_tokens, 0
        batch.append((index, k))
    if batch:
        yield batch


def _generate_batch(
    policy: CausalLMPolicy,
    all_prompts: Sequence[list[int]],
    rows: list[Row],
    samples: Tensor,
    temperature: float,
) -> list[list[int]]:
    """Return the response of each of `rows`, given `samples` [B, N]."""
    ranks = {index: rank for rank, index in enumerate(dict.fromkeys(index for index, _ in rows))}
    prompts = [all_prompts[index] for index in ranks]
    prompt_indices = np.array([ranks[index] for index, _ in rows])
    decoder: Decoder = (
        SharedPromptDecoder(policy.runner, prompts, prompt_indices, samples.shape[1])
        if policy.runner.packed
        else PaddedDecoder(policy.model, prompts, prompt_indices)
    )
    with closing(decoder):
        token_ids = _decode_tokens(
            decoder, samples.to(policy.model.device), policy.stop_ids, temperature
        )
    is_stop = np.isin(token_ids, list(policy.stop_ids))
    lengths = np.where(is_stop.any(1), is_stop.argmax(1) + 1, token_ids.shape[1])
    return [row[:length].tolist() for row, length in zip(token_ids, lengths, strict=True)]


def _decode_tokens(
    decoder: Decoder, samples: Tensor, stop_ids: set[int], temperature: float
) -> np.ndarray:
    """Return token ids [B, N]. Entries after a row's first stop token are arbitrary."""
    device, limits = samples.device, _get_limits(samples.device)
    stop_tensor = copy_to_device(sorted(stop_ids), device)
    output = torch.zeros(samples.shape, dtype=torch.long, device=device)
    rows = torch.arange(len(samples), device=device)
    is_finished = torch.zeros_like(rows, dtype=torch.bool)
    logits = decoder.prefill_prompts()
    for step in range(samples.shape[1]):
        token_ids = sample_tokens(logits, samples[rows, step], temperature)
        output[rows, step] = token_ids
        is_finished |= (token_ids[:, None] == stop_tensor).any(1)
        if step + 1 == samples.shape[1]:
            break
        if step % limits.check_interval == 0:
            active = np.flatnonzero(~is_finished.cpu().numpy())
            if len(active) == 0:
                break
            is_sparse = len(active) <= limits.active_fraction * len(rows)
            if is_sparse and len(rows) > limits.min_reduced_rows:
                decoder.select_rows(active)
                indices = copy_to_device(active, device)
                rows, token_ids, is_finished = (x[indices] for x in (rows, token_ids, is_finished))
        logits = decoder.step(token_ids)
    return output.cpu().numpy()


def sample_tokens(logits: Tensor, uniform_samples: Tensor, temperature: float) -> Tensor:
    """[B, V], [B] -> [B], by the inverse CDF. `multinomial` would draw V numbers for each row."""
    if temperature == 0:
        return logits.argmax(-1)
    cumulative = (logits.float() / temperature).softmax(-1).cumsum_(-1)
    thresholds = uniform_samples[:, None] * cumulative[:, -1:]
    token_ids = torch.searchsorted(cumulative, thresholds, right=True).squeeze(-1)
    return token_ids.clamp_(max=logits.shape[-1] - 1)
