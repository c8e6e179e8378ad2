"""The actor and critic networks."""

import math
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from rlhf_control.algorithms.buffers import Rollout, Transitions
from rlhf_control.algorithms.config import OnPolicyConfig, PolicyConfig
from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.features import FeatureExtractor, init_orthogonal
from rlhf_control.modules.normalizer import NormalizedObservation, ObservationNormalizer

EVALUATION_TEMPERATURE = 0.25


class ActionSelector(Protocol):
    """The part of an actor that collection and evaluation use."""

    feature_extractor: FeatureExtractor

    def sample_actions(self, features: Tensor, noise: Tensor) -> Tensor:
        """Return exploratory actions [B, ...] for `features` and standard normal `noise` [B, A]."""

    def predict_actions(self, features: Tensor) -> Tensor:
        """Return evaluation actions [B, ...] for `features`."""


class Policy(nn.Module):
    """An `actor` for `spec`, with its `config` and observation normalizer."""

    def __init__(self, spec: EnvSpec, config: PolicyConfig, actor: ActionSelector) -> None:
        super().__init__()
        self.spec, self.config = spec, config
        self.observation_normalizer = ObservationNormalizer(spec)
        self.actor = actor

    @property
    def device(self) -> torch.device:
        return self.observation_normalizer.count.device

    @torch.no_grad()
    def predict_actions(self, observations: Tensor) -> Tensor:
        """Return evaluation actions [B, ...] for raw `observations` [B, O]."""
        inputs = self.observation_normalizer(observations.to(self.device))
        return self.actor.predict_actions(self.actor.feature_extractor(inputs))

    def complete_rollout(
        self, steps: Transitions, actor_features: Tensor, final_observations: Tensor
    ) -> Transitions:
        """Return `steps`, with whatever else the policy's algorithm needs to train on them.

        Args:
            steps: Consecutive steps that this policy took.
            actor_features: The actor's features of their observations: [T, N, output_size].
            final_observations: The input of the next step: [N, O].
        """
        return steps


class Actor(nn.Module):
    """Maps observations to a categorical or diagonal Gaussian distribution over actions."""

    def __init__(self, spec: EnvSpec, config: PolicyConfig) -> None:
        """Build `config.network` for the observations and actions of `spec`."""
        super().__init__()
        self.feature_extractor = FeatureExtractor(spec, config.network)
        head = nn.Linear(self.feature_extractor.output_size, spec.action_size)
        self.head = init_orthogonal(head, gain=0.01)
        log_std = torch.full([spec.action_size], math.log(config.initial_std))
        self.log_std = None if spec.is_discrete else nn.Parameter(log_std)

    def get_distribution(self, features: Tensor) -> Distribution:
        """Return the action distribution for the extractor's `features` [B, output_size]."""
        output = self.head(features)
        if self.log_std is None:
            return Categorical(logits=output, validate_args=False)
        normal = Normal(output, self.log_std.exp(), validate_args=False)
        return Independent(normal, 1, validate_args=False)

    def forward(self, inputs: NormalizedObservation) -> Distribution:
        """Return the action distribution, with batch shape [B], for B normalized `inputs`."""
        return self.get_distribution(self.feature_extractor(inputs))

    def sample_actions(self, features: Tensor, noise: Tensor) -> Tensor:
        """Return exploratory actions [B, ...] for `features` and standard normal `noise` [B, A]."""
        if self.log_std is None:  # The Gumbel-max trick.
            return (self.head(features) - (-torch.special.log_ndtr(noise)).log()).argmax(-1)
        return torch.addcmul(self.head(features), self.log_std.exp(), noise)

    def predict_actions(self, features: Tensor) -> Tensor:
        """Return evaluation actions [B, ...] for `features`.

        A continuous action is the mean. A discrete one is sampled at a low temperature, because
        the argmax can repeat an action that has no effect forever.
        """
        distribution = self.get_distribution(features)
        if isinstance(distribution, Categorical):
            return Categorical(logits=distribution.logits / EVALUATION_TEMPERATURE).sample()
        return distribution.mean.clamp(-1, 1)

    def compute_fisher_coordinates(self, inputs: NormalizedObservation) -> Tensor:
        """Return coordinates [B, size] of the action distributions for `inputs`.

        In these coordinates, a small distance d is a KL divergence of d^2/2.
        """
        output: Tensor = self.head(self.feature_extractor(inputs))
        if self.log_std is None:
            return 2 * (output.log_softmax(-1) / 2).exp()
        scaled_log_std = math.sqrt(2) * self.log_std.expand_as(output)
        return torch.cat([output / self.log_std.detach().exp(), scaled_log_std], dim=-1)


class Critic(nn.Module):
    def __init__(self, spec: EnvSpec, config: OnPolicyConfig, actor_feature_size: int) -> None:
        """Build the value network.

        Args:
            spec: The layout of observations.
            config: Selects the architecture, and whether the actor's features are shared.
            actor_feature_size: The head's input size if `config.shared_critic` is set.
        """
        super().__init__()
        network = config.critic_network or config.network
        self.feature_extractor = None if config.shared_critic else FeatureExtractor(spec, network)
        size = self.feature_extractor.output_size if self.feature_extractor else actor_feature_size
        self.head = init_orthogonal(nn.Linear(size, 1), gain=0.1)
        self.value_scale = config.value_scale

    def forward(
        self, inputs: NormalizedObservation | None, actor_features: Tensor | None = None
    ) -> Tensor:
        """Return values [B]. A shared critic reads `actor_features`, and any other `inputs`."""
        features = self.feature_extractor(inputs) if self.feature_extractor else actor_features
        values: Tensor = self.head(features)
        return self.value_scale * values.squeeze(-1)


class ActorCriticPolicy(Policy):
    """The policy of on-policy algorithms, with a state-value critic."""

    actor: Actor
    config: OnPolicyConfig

    def __init__(self, spec: EnvSpec, config: PolicyConfig) -> None:
        """Build the normalizer, actor and critic for `spec`, with the networks of `config`."""
        super().__init__(spec, config, Actor(spec, config))
        self.critic = Critic(spec, self.config, self.actor.feature_extractor.output_size)

    def forward(self, observations: Tensor) -> tuple[Distribution, Tensor]:
        """Return the action distribution and the values [B] of raw `observations` [B, O]."""
        inputs = self.observation_normalizer(observations)
        features = self.actor.feature_extractor(inputs)
        return self.actor.get_distribution(features), self.critic(inputs, features)

    def compute_values(self, observations: Tensor, actor_features: Tensor) -> Tensor:
        """Return the values [B] of `observations` [B, O], whose `actor_features` are known."""
        inputs = None if self.config.shared_critic else self.observation_normalizer(observations)
        values: Tensor = self.critic(inputs, actor_features)
        return values

    def complete_rollout(
        self, steps: Transitions, actor_features: Tensor, final_observations: Tensor
    ) -> Rollout:
        log_probs = self.actor.get_distribution(actor_features).log_prob(steps.actions)
        values = self.compute_values(steps.observations.flatten(0, 1), actor_features.flatten(0, 1))
        values = values.view_as(log_probs)
        next_values = torch.cat([values[1:], self(final_observations)[1][None]])
        if steps.truncated.any():
            next_values[steps.truncated] = self(steps.next_observations[steps.truncated])[1]
        next_values[steps.terminated] = 0
        return Rollout(**vars(steps), log_probs=log_probs, values=values, next_values=next_values)
