"""Soft actor-critic (Haarnoja et al. 2018), used as in PEBBLE (Lee et al. 2021).

Departures from SAC: the entropy bonus is measured from the target entropy, so that it averages zero
and favors neither termination nor survival. Departures from PEBBLE: each sampled step is relabelled
when it is drawn, instead of the whole buffer after each reward update, and rewards are normalized.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rlhf.runs.checkpoint import restore_optimizer
from rlhf.runs.config import PositiveFloat, PositiveInt, UnitInterval
from rlhf.runtime import distributed
from rlhf_control.algorithms.base import Algorithm
from rlhf_control.algorithms.buffers import Transitions
from rlhf_control.algorithms.config import PolicyConfig
from rlhf_control.algorithms.replay import ReplayBuffer
from rlhf_control.algorithms.sac_policy import ActionValueCritic, SACPolicy
from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.normalizer import NormalizedObservation
from rlhf_control.modules.state_dict import export_state_dict, import_state_dict
from rlhf_data import InputError


@dataclass(frozen=True, kw_only=True)
class SACConfig(PolicyConfig):
    algorithm: Literal["sac"] = "sac"
    replay_capacity: PositiveInt = 1_000_000
    """The replay buffer keeps this many of the most recent steps."""
    batch_size: PositiveInt = 256
    """The steps in each update."""
    updates_per_step: PositiveFloat = 0.25
    """The updates per environment step. With a slow simulator, raise it to 1 or more."""
    target_update_rate: UnitInterval = 0.01
    """The fraction by which each update moves the target critic toward the critic."""
    initial_temperature: PositiveFloat = 0.2
    """The initial coefficient of the entropy bonus, which adapts to reach the target entropy."""
    target_entropy: float = -0.5
    """The policy's target entropy per action dimension, in nats."""
    pretrain: bool = True
    """Maximize novelty until the first query, so that the first clips differ."""


class SAC(Algorithm[SACConfig, SACPolicy]):
    policy_class = SACPolicy

    def __init__(self, spec: EnvSpec, config: SACConfig, device: torch.device | str) -> None:
        """Also create the replay buffer, the target critic and the temperature."""
        super().__init__(spec, config, device)
        self.replay = ReplayBuffer(config.replay_capacity)
        self.target_critic = copy.deepcopy(self.policy.critic).requires_grad_(False)
        log_temperature = torch.tensor(math.log(config.initial_temperature), device=device)
        self.log_temperature = nn.Parameter(log_temperature)
        self.temperature_optimizer = torch.optim.Adam(
            [self.log_temperature], config.learning_rate, fused=True
        )

    @classmethod
    def check_spec(cls, spec: EnvSpec) -> None:
        if spec.is_discrete or spec.image_shapes:
            raise InputError(
                "--algorithm sac needs continuous actions and vector observations: use ppo"
            )

    @property
    def pretrains(self) -> bool:
        return self.config.pretrain

    def record_rollout(self, rollout: Transitions, raw_rewards: Tensor) -> None:
        self.replay.add_steps(rollout, raw_rewards)

    def sample_replay(self) -> tuple[Transitions, Tensor]:
        config = self.config
        update_count = math.ceil(config.updates_per_step * config.num_envs * config.rollout_steps)
        return self.replay.sample_steps(update_count, config.batch_size)

    def reset_critic(self) -> None:
        critic = ActionValueCritic(self.policy.spec, self.config).to(self.policy.device)
        distributed.broadcast_tensors(critic.parameters())
        for module in self.policy.critic, self.target_critic:
            module.load_state_dict(critic.state_dict())
        for parameter in self.policy.critic.parameters():
            self.optimizer.state.pop(parameter, None)

    def train_on_rollout(
        self, rollout: Transitions, rewards: Tensor, progress: float
    ) -> dict[str, float]:
        """Take one update on each row of `rollout`, a result of `sample_replay`."""
        learning_rate = self.advance_schedule(progress) * self.config.learning_rate
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        normalizer = self.policy.observation_normalizer
        columns = rollout.observations, rollout.actions, rollout.next_observations
        for observations, actions, next_observations, terminated, step_rewards in zip(
            *columns, rollout.terminated, rewards, strict=True
        ):
            targets = self.compute_targets(step_rewards, normalizer(next_observations), terminated)
            metrics = self._update_networks(normalizer(observations), actions, targets)
        entropy, value_loss = distributed.all_reduce_sum(metrics).tolist()
        temperature = self.log_temperature.exp().item()
        return {"entropy": entropy, "value_loss": value_loss, "temperature": temperature}

    @torch.no_grad()
    def compute_targets(
        self, rewards: Tensor, next_inputs: NormalizedObservation, terminated: Tensor
    ) -> Tensor:
        """Return the soft Bellman targets [B]: `rewards` plus, unless `terminated`, the discounted
        soft value of `next_inputs` under the target critic."""
        next_values, _ = self._compute_soft_values(self.target_critic, next_inputs)
        return rewards + self.config.gamma * ~terminated * next_values

    def load_initial_policy(self, weights: Mapping[str, Tensor]) -> None:
        super().load_initial_policy(weights)
        self.target_critic.load_state_dict(self.policy.critic.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "replay": self.replay.state_dict(),
            "target_critic": export_state_dict(self.target_critic),
            "log_temperature": self.log_temperature.detach(),
            "temperature_optimizer": self.temperature_optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Also restore the replay buffer, the target critic and the temperature from `state`."""
        super().load_state_dict(state)
        self.replay.load_state_dict(state["replay"], self.policy.device)
        import_state_dict(self.target_critic, state["target_critic"])
        self.log_temperature.data.copy_(state["log_temperature"])
        restore_optimizer(self.temperature_optimizer, state["temperature_optimizer"])

    def _compute_soft_values(
        self, critic: ActionValueCritic, inputs: NormalizedObservation
    ) -> tuple[Tensor, Tensor]:
        """Sample an action per input. Return its soft value and its excess entropy: [B]."""
        actor, action_size = self.policy.actor, self.policy.spec.action_size
        noise = torch.randn(len(inputs.vector), action_size, device=inputs.vector.device)
        actions, log_probs = actor.sample_with_log_probs(actor.feature_extractor(inputs), noise)
        excess_entropy = -log_probs - self.config.target_entropy * action_size
        bonus = self.log_temperature.detach().exp() * excess_entropy
        return critic(inputs, actions).amin(1) + bonus, excess_entropy.detach()

    def _update_networks(
        self, inputs: NormalizedObservation, actions: Tensor, targets: Tensor
    ) -> Tensor:
        """Take one step on all three losses. Return this rank's terms of entropy and value loss."""
        config, policy, row_weight = self.config, self.policy, 1 / self.config.batch_size
        errors = (policy.critic(inputs, actions) - targets[:, None]) / config.value_scale
        value_loss = errors.square().sum() * row_weight
        policy.critic.requires_grad_(False)  # The actor's loss must not train the critic.
        soft_values, excess_entropy = self._compute_soft_values(policy.critic, inputs)
        policy.critic.requires_grad_(True)
        other_losses = (self.log_temperature * excess_entropy - soft_values).sum() * row_weight
        optimizers = self.optimizer, self.temperature_optimizer
        for optimizer in optimizers:
            optimizer.zero_grad()
        (value_loss + other_losses).backward()
        distributed.all_reduce_gradients([*policy.parameters(), self.log_temperature])
        for optimizer in optimizers:
            optimizer.step()
        with torch.no_grad():
            target_weights = tuple(self.target_critic.parameters())
            weights = tuple(policy.critic.parameters())
            torch._foreach_lerp_(target_weights, weights, config.target_update_rate)
        entropy = excess_entropy + config.target_entropy * policy.spec.action_size
        return torch.stack([entropy.sum() * row_weight, value_loss.detach()])
