"""Gradient-free passes that all processes share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing.microbatches import compute_in_microbatches
from rlhf.runtime import distributed


def compute_distributed(
    function: Callable[[Sequence[TokenizedGroup]], Tensor], groups: Sequence[TokenizedGroup]
) -> Tensor:
    """Return `function(groups)` on the CPU, computed in microbatches over all processes."""
    local_groups = groups[distributed.get_local_slice(len(groups))]
    # A process with no group still needs the shape of the result.
    outputs = compute_in_microbatches(function, local_groups or groups[:1]).cpu()
    return distributed.all_gather_tensor(outputs if local_groups else outputs[:0])


@torch.no_grad()
def compute_mean_kl(
    policy: CausalLMPolicy,
    groups: Sequence[TokenizedGroup],
    temperature: float = 1.0,
    reference: CausalLMPolicy | None = None,
) -> float:
    """Return KL(policy || reference) in nats, summed over a response and averaged over responses.

    Each token's term is exact over the whole vocabulary. That has the same expectation as the
    log-ratio of the sampled tokens, with far less variance, and is never negative.

    Args:
        policy: The policy that sampled the responses.
        groups: The sampled responses.
        temperature: The temperature of sampling.
        reference: The reference. By default, the policy before training.
    """
    kls = compute_distributed(lambda x: policy.compute_token_kls(x, temperature, reference), groups)
    return kls.sum().item() / sum(len(group.responses) for group in groups)
