"""Training the reward ensemble on preferences.

All members train on the same batch, each with its own bootstrap weights. The records with weight
zero for a member are its validation set, so validation needs no separate forward pass.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import batched
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlhf.reward import bradley_terry
from rlhf.reward.adaptive_l2 import AdaptiveL2
from rlhf.reward.bradley_terry import Pairs
from rlhf.runs.checkpoint import restore_optimizer
from rlhf_control.clips import ClipBatch
from rlhf_control.modules.state_dict import export_state_dict, import_state_dict
from rlhf_control.reward.dataset import PreferenceDataset, TrainingRecord
from rlhf_control.reward.ensemble import RewardEnsemble
from rlhf_control.reward.returns import compute_clip_returns, pad_rewards

ACCURACY_WINDOW = 100


class RewardTrainer:
    """Trains `ensemble` on batches that `rng` samples from `dataset`."""

    def __init__(
        self, ensemble: RewardEnsemble, dataset: PreferenceDataset, rng: np.random.Generator
    ) -> None:
        self.ensemble, self.config, self.dataset, self.rng = ensemble, ensemble.config, dataset, rng
        groups: list[dict[str, Any]] = [
            {"params": member.parameters()} for member in ensemble.members
        ]
        self.optimizer = torch.optim.Adam(
            [*groups, {"params": [ensemble.terminal_reward]}], self.config.learning_rate, fused=True
        )
        self.l2 = AdaptiveL2(len(groups), self.config.l2, self.config.l2_rate).to(ensemble.device)
        self.recent_correctness: deque[float] = deque(maxlen=ACCURACY_WINDOW)

    @torch.no_grad()
    def register_records(self, records: Sequence[TrainingRecord], evaluate: bool) -> None:
        """Add new `records` to the observation statistics, after testing on them if `evaluate`."""
        self.ensemble.eval()
        for batch in batched(records, self.config.batch_size, strict=False):
            clips = self.dataset.load_clips(batch)
            if evaluate:
                returns, _ = self._predict_returns(batch, clips)
                correctness = bradley_terry.compute_correctness(
                    returns.mean(-1), self._collate_pairs(batch)
                )
                self.recent_correctness.extend(correctness.tolist())
            self.ensemble.observation_normalizer.update(
                clips.next_observations[clips.is_within_clip]
            )

    def train_step(self) -> None:
        """Sample a batch, and take one optimizer step."""
        config, records = self.config, self.dataset.sample_records(self.config.batch_size, self.rng)
        self.ensemble.train()
        returns, mean_squares = self._predict_returns(records, self.dataset.load_clips(records))
        pairs = self._collate_pairs(records)
        losses = self._compute_losses(returns, pairs, records)
        pair_errors = (pairs.compute_margins(returns.detach().mean(-1)).sigmoid() - pairs.p).abs()
        errors = pair_errors.new_zeros(len(records)).scatter_reduce(
            0, pairs.record, pair_errors, "amax"
        )
        for record, error in zip(records, errors.tolist(), strict=True):
            record.error = error
        weights = losses.new_tensor(np.stack([record.bootstrap_weights for record in records]))
        loss = (weights * (losses + config.output_penalty * mean_squares)).mean(0).sum()
        if config.group_lasso:
            loss = loss + config.group_lasso * self.ensemble.compute_input_weight_norms().sum()
        self.optimizer.zero_grad()
        loss.backward()
        self.l2.update(losses.detach(), weights)
        if config.l2:
            member_groups = self.optimizer.param_groups[:-1]
            for group, l2 in zip(member_groups, self.l2.coefficients.tolist(), strict=True):
                group["weight_decay"] = l2
        self.optimizer.step()

    def get_metrics(self) -> dict[str, float]:
        """`accuracy` is on the most recent untied labels, each before it was trained on."""
        training_loss, validation_loss = self.l2.losses.mean(1).tolist()
        correctness = tuple(self.recent_correctness)
        return {
            "accuracy": fmean(correctness) if correctness else math.nan,
            "tie_rate": self.dataset.tie_rate,
            "training_loss": training_loss,
            "validation_loss": validation_loss,
            "l2": self.l2.coefficients.mean().item() if self.config.l2 else 0.0,
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": export_state_dict(self.ensemble),
            "optimiser": self.optimizer.state_dict(),
            "l2": self.l2.state_dict(),
            "hits": list(self.recent_correctness),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the ensemble, optimizer, L2 coefficients and recent accuracy from `state`."""
        import_state_dict(self.ensemble, state["model"])
        restore_optimizer(self.optimizer, state["optimiser"])
        self.l2.load_state_dict(state["l2"])
        self.recent_correctness.extend(state["hits"])

    def _predict_returns(
        self, records: Sequence[TrainingRecord], clips: ClipBatch
    ) -> tuple[Tensor, Tensor]:
        """Return raw clip returns [B, K, M], and each record's mean squared reward [B, M]."""
        rewards = self.ensemble(clips.next_observations, clips.actions)
        padding = clips.mask, clips.expand_terminal_reward(self.ensemble.terminal_reward)
        returns = _group_by_record(compute_clip_returns(rewards, *padding), records)
        squares = _group_by_record(pad_rewards(rewards, *padding).square(), records)
        step_counts = _group_by_record(clips.is_within_clip, records).sum((1, 2))
        return returns, squares.sum((1, 2)) / step_counts[:, None]

    def _compute_losses(
        self, returns: Tensor, pairs: Pairs, records: Sequence[TrainingRecord]
    ) -> Tensor:
        """Return each member's loss on each record: [B, K, M] -> [B, M]."""
        if self.config.regression:
            rows = [returns.new_tensor(record.preference.audit["returns"]) for record in records]
            squared_errors = (returns - pad_sequence(rows, batch_first=True)[..., None]).square()
            return squared_errors.sum(1) / returns.new_tensor([[len(row)] for row in rows])
        scores = returns.movedim(-1, 0)
        return bradley_terry.compute_record_losses(scores, pairs, self.config.label_noise).T

    def _collate_pairs(self, records: Sequence[TrainingRecord]) -> Pairs:
        return Pairs.of([record.preference.comparisons for record in records], self.ensemble.device)


def _group_by_record(values: Tensor, records: Sequence[TrainingRecord]) -> Tensor:
    """Reshape per-clip `values` [clips, ...] to [B, K, ...], with zeros after smaller queries."""
    sizes = [len(record.preference.query.items) for record in records]
    if len(set(sizes)) == 1:
        return values.unflatten(0, (len(sizes), -1))
    return pad_sequence(list(values.split(sizes)), batch_first=True)
