"""The Bradley-Terry objective for any scorer of responses. Reward models and DPO both use it.

Shapes: B prompts, at most K responses to a prompt, R responses in all, C outputs for a response.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rlhf.lm.data.datasets import TokenizedPreference, find_winner
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.truncation import get_longest_length
from rlhf.lm.modeling import fsdp
from rlhf.lm.packing.microbatches import (
    get_training_token_budget,
    iter_local_microbatches,
    split_group,
)
from rlhf.lm.training.evaluation import compute_distributed
from rlhf.lm.training.offline import EvaluationResult
from rlhf.reward import bradley_terry
from rlhf.reward.bradley_terry import Pairs
from rlhf.reward.metrics import summarize_proportion
from rlhf.runtime import distributed
from rlhf_data.records import TIE

type Scorer = Callable[[Sequence[TokenizedGroup]], Tensor]
"""Returns [R, C]: each response's score and, for a policy, its log-probability and mean entropy."""
SCORE, LOG_PROB, ENTROPY = range(3)


@dataclass(frozen=True)
class PreferenceObjective:
    model: nn.Module
    scorer: Scorer
    noise: float = 0.0
    sft_weight: float = 0.0
    """The weight of the mean token loss of each prompt's best response."""
    final_scorer: Scorer | None = None
    """A more exact scorer, for the reported results."""

    def accumulate_gradients(self, batch: Sequence[TokenizedPreference]) -> dict[str, Any]:
        batch = sorted(batch, key=lambda element: _is_oversized(element.group))
        fitting = [element for element in batch if not _is_oversized(element.group)]
        outputs = [self._backward_in_one_pass(fitting, len(batch))] if fitting else []
        outputs += [self._backward_in_two_passes(x, len(batch)) for x in batch[len(fitting) :]]
        metrics = self._summarize_outputs(torch.cat(outputs), batch).metrics
        training_only = ("accuracy_interval", "accuracy_by_length", "comparisons")
        return {name: value for name, value in metrics.items() if name not in training_only}

    def evaluate(
        self, items: Sequence[TokenizedPreference], is_final: bool = False
    ) -> EvaluationResult:
        groups = [element.group for element in items]
        outputs = compute_distributed((is_final and self.final_scorer) or self.scorer, groups)
        return self._summarize_outputs(outputs, items)

    def compute_losses(self, outputs: Tensor, batch: Sequence[TokenizedPreference]) -> Tensor:
        """Return the loss of each element of `batch` from its `outputs`: [R, C] -> [B]."""
        pairs = Pairs.of([element.comparisons for element in batch], outputs.device)
        scores = _pad_by_prompt(outputs[:, SCORE], batch)
        losses = bradley_terry.compute_record_losses(scores, pairs, self.noise)
        if not self.sft_weight:
            return losses
        log_probs = _pad_by_prompt(outputs[:, LOG_PROB], batch)
        weights = torch.zeros(log_probs.shape)
        for row, element in enumerate(batch):
            if (winner := find_winner(element.comparisons)) is not None:
                weights[row, winner] = self.sft_weight / len(element.group.responses[winner])
        return losses - (weights.to(log_probs.device, non_blocking=True) * log_probs).sum(1)

    def _backward_in_one_pass(self, batch: Sequence[TokenizedPreference], divisor: int) -> Tensor:
        groups, local_outputs = [element.group for element in batch], []
        for microbatch, loss_weight in iter_local_microbatches(groups):
            outputs = self.scorer(groups[microbatch])
            loss = self.compute_losses(outputs, batch[microbatch]).sum() / divisor
            (loss_weight * loss).backward()
            local_outputs.append(outputs.detach()[: len(outputs) * loss_weight])
        return distributed.all_gather_tensor(torch.cat(local_outputs)).cpu()

    def _backward_in_two_passes(self, element: TokenizedPreference, divisor: int) -> Tensor:
        """Compute the loss's gradient at the outputs first, then backpropagate piece by piece."""
        pieces = split_group(element.group, get_training_token_budget())
        with fsdp.unshard_parameters(self.model):
            outputs = compute_distributed(self.scorer, pieces).requires_grad_()
        loss = self.compute_losses(outputs, [element]).sum() / divisor
        (gradients,) = torch.autograd.grad(loss, outputs)
        offsets = [0, *accumulate(len(piece.responses) for piece in pieces)]
        for microbatch, loss_weight in iter_local_microbatches(pieces):
            recomputed = self.scorer(pieces[microbatch])
            gradient = gradients[offsets[microbatch.start] : offsets[microbatch.stop]]
            recomputed.backward(loss_weight * gradient.to(recomputed.device))
        return outputs.detach()

    def _summarize_outputs(
        self, outputs: Tensor, batch: Sequence[TokenizedPreference]
    ) -> EvaluationResult:
        """Measure `outputs` on the comparisons that are not ties, beside choosing by length."""
        pairs = Pairs.of([element.comparisons for element in batch])
        lengths = torch.tensor([len(ids) for element in batch for ids in element.group.responses])
        scores, losses = (
            _pad_by_prompt(outputs[:, SCORE], batch),
            self.compute_losses(outputs, batch),
        )
        correctness = bradley_terry.compute_correctness(scores, pairs).tolist()
        longer_wins = bradley_terry.compute_correctness(
            _pad_by_prompt(lengths, batch), pairs
        ).mean()
        decided = [
            (row, i, j) if p > TIE else (row, j, i)
            for row, element in enumerate(batch)
            for i, j, p in element.comparisons
            if p != TIE
        ]
        clusters = [batch[row].cluster for row, _, _ in decided]
        rows, chosen, rejected = torch.tensor(decided, dtype=torch.long).view(-1, 3).T
        means = {
            "accuracy_by_length": torch.maximum(longer_wins, 1 - longer_wins),
            "loss": losses,
            "margin": scores[rows, chosen] - scores[rows, rejected],
            "mean_score": outputs[:, SCORE],
            "length": lengths.float(),
        }
        if outputs.shape[1] > LOG_PROB:
            log_probs = _pad_by_prompt(outputs[:, LOG_PROB], batch)
            means["chosen_log_prob"] = log_probs[rows, chosen]
            means["rejected_log_prob"] = log_probs[rows, rejected]
            means["entropy"] = outputs[:, ENTROPY]
        metrics = summarize_proportion("accuracy", correctness, clusters)
        metrics |= {name: values.mean().item() for name, values in means.items()}
        return EvaluationResult(metrics | {"comparisons": len(decided)}, losses.tolist())


def _is_oversized(group: TokenizedGroup) -> bool:
    """Return whether one pass needs much more memory than the token budget or a pair would."""
    return len(group) > max(4 * get_training_token_budget(), 2 * get_longest_length(group))


def _pad_by_prompt(values: Tensor, batch: Sequence[TokenizedPreference]) -> Tensor:
    """[R] -> [B, K]"""
    rows = values.split([len(element.group.responses) for element in batch])
    return pad_sequence(list(rows), batch_first=True)
