"""PPO as in InstructGPT (Ouyang et al. 2022, eq. 2).

Departure from the paper: the critic is a linear head when the reward model cannot be one.
Tokens that a server sampled have truncated importance weights in the policy loss. The clipped ratio
stays relative to the policy's own log-probabilities.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlhf.lm.config import PPOBaseConfig
from rlhf.lm.data.datasets import Demonstration
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling import fsdp
from rlhf.lm.modeling.loading import get_trainable_parameters
from rlhf.lm.modeling.policy import CausalLMPolicy, get_response_lengths
from rlhf.lm.modeling.value_model import compute_utility, create_critic
from rlhf.lm.packing.microbatches import iter_local_microbatches
from rlhf.lm.rewards import WeightedRewards
from rlhf.lm.training.batching import iter_batches
from rlhf.lm.training.evaluation import compute_distributed
from rlhf.lm.training.language_modeling import LanguageModelingObjective
from rlhf.lm.training.online import Rollout
from rlhf.lm.training.optimizer import ScheduledOptimizer
from rlhf.rl.advantages import compute_gae, normalize_advantages
from rlhf.rl.importance_sampling import compute_importance_weights, summarize_log_ratios
from rlhf.rl.kl_controller import KLController
from rlhf.rl.losses import compute_clipped_loss
from rlhf.runtime import distributed

OPTIMIZER_KEY = "optimiser"
"""The optimizer's key in checkpoints."""


@dataclass(frozen=True)
class Episode:
    group: TokenizedGroup
    log_probs: Tensor  # [tokens]
    advantages: Tensor  # [tokens]
    returns: Tensor  # [tokens]
    importance_weights: Tensor  # [tokens]


class PPO:
    """The `OnlineAlgorithm` with a critic, a per-token KL penalty and the clipped objective."""

    group_size = 1

    def __init__(
        self,
        policy: CausalLMPolicy,
        rewards: WeightedRewards,
        config: PPOBaseConfig,
        ptx_data: Sequence[Demonstration] = (),
        ptx_weight: float = 0.0,
    ) -> None:
        """Prepare `policy` for training, and create the critic.

        Args:
            policy: The policy. As it is now, it is the reference.
            rewards: The rewards, from which the critic may start.
            config: PPO's settings.
            ptx_data: Text for a language-modelling loss beside PPO's.
            ptx_weight: The weight of that loss.
        """
        self.policy, self.config, self.reward_center = policy, config, rewards.center
        policy.prepare_for_training(config.lora_options)
        self.critic = create_critic(
            policy,
            rewards,
            use_reward_model=config.critic == "reward-model",
            lora=config.lora_options,
            good_enough=config.good_enough,
        )
        models = {"policy": get_trainable_parameters(policy.model), "critic": self.critic.weights}
        total_steps = config.iteration_count * config.ppo_epochs * config.minibatches
        self.optimizer = ScheduledOptimizer(
            models, config, total_steps, self.critic.head_parameters
        )
        self.kl_controller = KLController(config.beta, config.kl_target)
        self.ptx_data, self.ptx_objective = ptx_data, LanguageModelingObjective(policy, ptx_weight)

    def train_on_rollout(self, rollout: Rollout) -> dict[str, Any]:
        config, stride = self.config, self.config.minibatches
        episodes, metrics = self.compute_advantages(rollout)
        texts = next(
            iter_batches(
                self.ptx_data,
                config.batch_size,
                config.episodes,
                config.seed,
                rollout.iteration - 1,
            )
        )
        for _ in range(config.ppo_epochs):
            order = distributed.broadcast_object(torch.randperm(len(episodes)).tolist())
            for first in range(min(stride, len(episodes))):
                metrics |= self._accumulate_gradients(
                    [episodes[index] for index in order[first::stride]]
                )
                if texts:
                    ptx_metrics = self.ptx_objective.accumulate_gradients(texts[first::stride])
                    metrics["ptx_loss"] = ptx_metrics["loss"]
                metrics |= self.optimizer.step()
        return metrics

    @torch.no_grad()
    def compute_advantages(self, rollout: Rollout) -> tuple[list[Episode], dict[str, Any]]:
        """Return the episodes of `rollout`, and its `kl`, `beta` and `entropy`."""
        groups, lengths = rollout.groups, get_response_lengths(rollout.groups)
        with fsdp.unshard_parameters(self.policy.model, self.critic.model):
            columns = compute_distributed(self._evaluate_tokens, groups)
        log_probs, reference_log_probs, values, entropy = columns.T.contiguous()
        log_ratios = log_probs - reference_log_probs
        kl = log_ratios.sum().item() / len(groups)
        beta = self.kl_controller.update(kl)
        rewards = -beta * log_ratios
        utilities = compute_utility(rollout.scores - self.reward_center, self.config.good_enough)
        rewards[torch.tensor(lengths).cumsum(0) - 1] += utilities - rollout.penalties
        advantages = compute_token_advantages(rewards, values, lengths, self.config.lam)
        metrics = {"kl": kl, "beta": beta, "entropy": entropy.mean().item()}
        weights = torch.ones_like(log_probs)
        if rollout.sampling_log_probs is not None:
            differences = log_probs - rollout.sampling_log_probs
            weights = compute_importance_weights(differences, rollout.max_importance_weight)
            metrics |= summarize_log_ratios(differences, rollout.max_importance_weight)
        tensors = log_probs, normalize_advantages(advantages), advantages + values, weights
        by_episode = (tensor.to(self.policy.model.device).split(lengths) for tensor in tensors)
        return list(map(Episode, groups, *by_episode, strict=True)), metrics

    def state_dict(self) -> dict[str, Any]:
        return {OPTIMIZER_KEY: self.optimizer.state_dict(), "beta": self.kl_controller.beta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state[OPTIMIZER_KEY])
        self.kl_controller.beta = state["beta"]

    def _evaluate_tokens(self, groups: Sequence[TokenizedGroup]) -> Tensor:
        """Return each token's log-probability, the reference's, value and entropy: [tokens, 4]."""
        temperature = self.config.temperature
        statistics = self.policy.compute_token_statistics(groups, temperature, with_entropy=True)
        assert statistics.entropy is not None
        values = self.critic(groups, statistics.hidden_states)
        with self.policy.reference() as reference:
            reference_log_probs = reference.compute_log_probs(groups, temperature)
        columns = [statistics.log_probs, reference_log_probs, values, statistics.entropy]
        return torch.stack(columns, dim=1)

    def _accumulate_gradients(self, episodes: Sequence[Episode]) -> dict[str, float]:
        groups = [episode.group for episode in episodes]
        token_count = sum(get_response_lengths(groups))
        totals = torch.zeros(2, device=self.policy.model.device)
        for microbatch, loss_weight in iter_local_microbatches(groups):
            rows = (
                (x.log_probs, x.advantages, x.returns, x.importance_weights)
                for x in episodes[microbatch]
            )
            old_log_probs, advantages, returns, weights = map(torch.cat, zip(*rows, strict=True))
            statistics = self.policy.compute_token_statistics(
                groups[microbatch], self.config.temperature
            )
            values = self.critic(groups[microbatch], statistics.hidden_states)
            token_losses = compute_clipped_loss(
                statistics.log_probs, old_log_probs, advantages, self.config.clip
            )
            policy_loss = (weights * token_losses).sum()
            value_loss = (values - returns).square().sum()
            (loss_weight * (policy_loss + value_loss / 2) / token_count).backward()
            ratio_change = ((statistics.log_probs - old_log_probs).exp() - 1).abs().sum()
            totals += loss_weight * torch.stack([value_loss, ratio_change]).detach() / token_count
        means = distributed.all_reduce_sum(totals).tolist()
        return dict(zip(("value_loss", "ratio_change"), means, strict=True))


def compute_token_advantages(
    rewards: Tensor, values: Tensor, lengths: list[int], gae_lambda: float
) -> Tensor:
    """Return GAE's advantages with gamma 1, over concatenated responses: [tokens].

    Args:
        rewards: [tokens] reward of each token.
        values: [tokens] value before each token.
        lengths: The token count of each response.
        gae_lambda: The trace decay.
    """
    mask = torch.ones_like(rewards, dtype=torch.bool)
    rewards, values, mask = (pad_sequence(list(x.split(lengths))) for x in (rewards, values, mask))
    next_values = torch.cat([values[1:], torch.zeros_like(values[:1])])
    return compute_gae(rewards, values, next_values, mask, 1.0, gae_lambda).T[mask.T]
