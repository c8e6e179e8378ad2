"""GRPO (Shao et al. 2024) and RLOO (Ahmadian et al. 2024): a group of samples is the baseline.

Each rollout gives one on-policy update, so the probability ratio is 1 and is never clipped.
Tokens that a server sampled have truncated importance weights.
Departure from the GRPO paper: the loss is averaged over all tokens of the rollout, not over each
response first, which would favour long wrong responses (Yu et al. 2025).
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.config import GRPOBaseConfig, GRPOConfig
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.instruction_task import use_instruction_task
from rlhf.lm.modeling import fsdp
from rlhf.lm.modeling.loading import get_trainable_parameters
from rlhf.lm.modeling.policy import CausalLMPolicy, get_response_lengths
from rlhf.lm.packing.microbatches import (
    get_training_token_budget,
    iter_local_microbatches,
    split_group,
)
from rlhf.lm.training.evaluation import compute_distributed
from rlhf.lm.training.jobs import prepare_run
from rlhf.lm.training.online import Rollout
from rlhf.lm.training.online_job import run_online_job
from rlhf.lm.training.optimizer import ScheduledOptimizer
from rlhf.rl.advantages import compute_grpo_advantages, compute_rloo_advantages
from rlhf.rl.importance_sampling import compute_importance_weights, summarize_log_ratios
from rlhf.rl.losses import estimate_kl
from rlhf.runtime import distributed


def train_grpo(config: GRPOConfig) -> dict[str, Any]:
    """Optimize a policy against rewards, with no critic.

    Args:
        config: The flags of the `lm_grpo` recipe.

    Returns:
        The run's summary.
    """
    config, run = prepare_run(config)
    if summary := run.load_summary():
        return summary
    config = config if config.data else use_instruction_task(config)
    return run_online_job(config, run, lambda policy, _: GRPO(policy, config))


class GRPO:
    """The `OnlineAlgorithm` with group-relative advantages."""

    def __init__(self, policy: CausalLMPolicy, config: GRPOBaseConfig) -> None:
        """Prepare `policy` for training, and create its optimizer from `config`."""
        self.policy, self.config, self.group_size = policy, config, config.num_generations
        policy.prepare_for_training(config.lora_options)
        parameters = {"policy": get_trainable_parameters(policy.model)}
        self.optimizer = ScheduledOptimizer(parameters, config, config.iteration_count)

    def train_on_rollout(self, rollout: Rollout) -> dict[str, Any]:
        return self.accumulate_gradients(rollout) | self.optimizer.step()

    def accumulate_gradients(self, rollout: Rollout) -> dict[str, Any]:
        """Backpropagate this process's part of the loss of `rollout`, and return its metrics."""
        config, groups = self.config, rollout.groups
        rewards = (rollout.scores - rollout.penalties).view(-1, self.group_size)
        metrics = {"no_signal": (rewards.amax(1) == rewards.amin(1)).float().mean().item()}
        if config.advantage == "grpo":
            advantages, divisor = (
                compute_grpo_advantages(rewards),
                sum(get_response_lengths(groups)),
            )
        else:
            if config.beta:
                with fsdp.unshard_parameters(self.policy.model):
                    kls = compute_distributed(self._compute_log_ratios, groups).view_as(rewards)
                rewards, metrics["kl"] = rewards - config.beta * kls, kls.mean().item()
            advantages, divisor = compute_rloo_advantages(rewards), rewards.numel()
        # Without a KL loss, a group whose advantages are all zero has no gradient. One always
        # stays, so that the optimizer's moments decay as they would if none were skipped.
        kl_coefficient = config.beta if config.advantage == "grpo" else 0.0
        indices = [index for index, row in enumerate(advantages) if kl_coefficient or row.any()]
        indices = indices or [0]
        selected, weights = _select_groups(rollout, indices), advantages[indices].flatten()
        return self._backward_token_losses(selected, weights, kl_coefficient, divisor) | metrics

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])

    def _backward_token_losses(
        self, rollout: Rollout, advantages: Tensor, kl_coefficient: float, divisor: int
    ) -> dict[str, Any]:
        """Backpropagate the sum of the token losses over `divisor`. `advantages` is [responses]."""
        device, temperature = self.policy.model.device, self.config.temperature
        token_budget, max_weight = get_training_token_budget(), rollout.max_importance_weight
        pieces = [piece for group in rollout.groups for piece in split_group(group, token_budget)]
        lengths = torch.tensor(get_response_lengths(pieces))
        token_advantages = advantages.repeat_interleave(lengths).to(device)
        offsets = [0, *accumulate(sum(map(len, piece.responses)) for piece in pieces)]
        totals, log_ratios = torch.zeros(3, device=device), torch.zeros_like(token_advantages)
        if (sampling_log_probs := rollout.sampling_log_probs) is not None:
            sampling_log_probs = sampling_log_probs.to(device)
        for microbatch, loss_weight in iter_local_microbatches(pieces):
            batch = pieces[microbatch]
            tokens = slice(offsets[microbatch.start], offsets[microbatch.stop])
            statistics = self.policy.compute_token_statistics(batch, temperature, with_entropy=True)
            assert statistics.entropy is not None
            log_probs, kls = statistics.log_probs, torch.zeros_like(statistics.log_probs)
            if kl_coefficient:
                with self.policy.reference() as reference:
                    reference_log_probs = reference.compute_log_probs(batch, temperature)
                kls = estimate_kl(log_probs, reference_log_probs)
            ratios = (log_probs - log_probs.detach()).exp()  # 1, with the gradient of log_probs.
            losses = ratios * (kl_coefficient * kls - token_advantages[tokens])
            if sampling_log_probs is not None:
                differences = log_probs.detach() - sampling_log_probs[tokens]
                log_ratios[tokens] += loss_weight * differences
                losses = losses * compute_importance_weights(differences, max_weight)
            (loss_weight * losses.sum() / divisor).backward()
            totals += loss_weight * torch.stack([losses, statistics.entropy, kls]).detach().sum(1)
        loss, entropy, kl = distributed.all_reduce_sum(totals).tolist()
        metrics = {"entropy": entropy / offsets[-1]}
        # RLOO's loss has one term for each response, not each token, and those terms sum to 0.
        metrics["loss"] = loss / divisor if self.config.advantage == "grpo" else 0.0
        if sampling_log_probs is not None:
            metrics |= summarize_log_ratios(distributed.all_reduce_sum(log_ratios), max_weight)
        return metrics | ({"kl": kl / len(lengths)} if kl_coefficient else {})

    def _compute_log_ratios(self, groups: Sequence[TokenizedGroup]) -> Tensor:
        """Return `log pi - log pi_ref` of each whole response: [responses]."""
        log_ratios = self.policy.compute_log_probs(groups, self.config.temperature)
        with self.policy.reference() as reference:
            log_ratios -= reference.compute_log_probs(groups, self.config.temperature)
        return torch.stack([x.sum() for x in log_ratios.split(get_response_lengths(groups))])


def _select_groups(rollout: Rollout, indices: list[int]) -> Rollout:
    """Return the rollout of only the groups at `indices`."""
    groups, log_probs = rollout.groups, rollout.sampling_log_probs
    if log_probs is not None:
        by_group = log_probs.split([sum(map(len, group.responses)) for group in groups])
        log_probs = torch.cat([by_group[index] for index in indices])
    return replace(
        rollout,
        groups=[groups[index] for index in indices],
        scores=rollout.scores.view(len(groups), -1)[indices].flatten(),
        penalties=rollout.penalties.view(len(groups), -1)[indices].flatten(),
        sampling_log_probs=log_probs,
    )
