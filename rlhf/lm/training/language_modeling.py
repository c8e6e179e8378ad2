"""The next-token objective, for SFT and PPO-ptx."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from rlhf.lm.data.datasets import Demonstration
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling.policy import CausalLMPolicy, get_response_lengths
from rlhf.lm.packing.microbatches import iter_local_microbatches
from rlhf.lm.training.evaluation import compute_distributed
from rlhf.lm.training.offline import EvaluationResult
from rlhf.reward.metrics import compute_mean_interval
from rlhf.runtime import distributed


@dataclass(frozen=True)
class LanguageModelingObjective:
    """The mean cross-entropy of the batch's target tokens, in nats."""

    policy: CausalLMPolicy
    weight: float = 1.0

    @property
    def model(self) -> nn.Module:
        model: nn.Module = self.policy.model
        return model

    def accumulate_gradients(self, batch: Sequence[Demonstration]) -> dict[str, Any]:
        groups = [group for demonstration in batch for group in demonstration]
        token_count = sum(get_response_lengths(groups))
        totals = torch.zeros(2, device=self.policy.model.device)
        for microbatch, loss_weight in iter_local_microbatches(groups):
            statistics = self._compute_token_statistics(groups[microbatch])
            sums = loss_weight * statistics.sum(0) / token_count
            (self.weight * sums[0]).backward()
            totals += sums.detach()
        loss, entropy = distributed.all_reduce_sum(totals).tolist()
        return {"loss": loss, "entropy": entropy, "length": token_count / len(batch)}

    def evaluate(self, items: Sequence[Demonstration], is_final: bool = False) -> EvaluationResult:
        groups = [group for demonstration in items for group in demonstration]
        lengths = [sum(get_response_lengths(demonstration)) for demonstration in items]
        statistics = compute_distributed(self._compute_token_statistics, groups)
        losses = [losses.mean().item() for losses in statistics[:, 0].split(lengths)]
        loss, entropy = statistics.mean(0).tolist()
        clusters: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, demonstration in enumerate(items):
            clusters[tuple(demonstration[0].prompt)].append(index)
        weights = [[lengths[index] for index in indices] for indices in clusters.values()]
        values = [[losses[index] for index in indices] for indices in clusters.values()]
        means = list(map(fmean, values, weights, strict=True))
        interval = compute_mean_interval(means, list(map(sum, weights)))
        return EvaluationResult(
            {"loss": loss, "loss_interval": interval, "entropy": entropy}, losses
        )

    def _compute_token_statistics(self, groups: Sequence[TokenizedGroup]) -> Tensor:
        """Return each target token's loss and entropy: [tokens, 2]."""
        statistics = self.policy.compute_token_statistics(groups, with_entropy=True)
        assert statistics.entropy is not None
        return torch.stack([-statistics.log_probs, statistics.entropy], dim=1)
