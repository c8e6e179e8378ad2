"""SAC's networks: a tanh-squashed Gaussian actor, and two action-value networks."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rlhf_control.algorithms.config import PolicyConfig
from rlhf_control.algorithms.policy import Policy
from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.features import FeatureExtractor, init_orthogonal
from rlhf_control.modules.normalizer import NormalizedObservation

MIN_LOG_STD, MAX_LOG_STD = -5.0, 2.0
CRITIC_COUNT = 2


class SquashedGaussianActor(nn.Module):
    """The action is `tanh(mean + std * noise)`, where the mean and the std depend on the input."""

    def __init__(self, spec: EnvSpec, config: PolicyConfig) -> None:
        """Build `config.network` for the observations and actions of `spec`."""
        super().__init__()
        self.feature_extractor = FeatureExtractor(spec, config.network)
        head = nn.Linear(self.feature_extractor.output_size, 2 * spec.action_size)
        self.head = init_orthogonal(head, gain=0.01)
        self.head.bias.data[spec.action_size :] = math.log(config.initial_std)

    def sample_actions(self, features: Tensor, noise: Tensor) -> Tensor:
        """Return the actions [B, A] for `features` and standard normal `noise` [B, A]."""
        return self.sample_with_log_probs(features, noise)[0]

    def sample_with_log_probs(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return differentiable actions [B, A] and their log-densities [B].

        `features` and `noise` are those of `sample_actions`.
        """
        mean, log_std = self.head(features).chunk(2, dim=-1)
        log_std = log_std.clamp(MIN_LOG_STD, MAX_LOG_STD)
        unbounded = torch.addcmul(mean, log_std.exp(), noise)
        gaussian_log_probs = -(noise.square() + math.log(2 * math.pi)) / 2 - log_std
        log_derivatives = 2 * (math.log(2) - unbounded - softplus(-2 * unbounded))  # Of tanh.
        return unbounded.tanh(), (gaussian_log_probs - log_derivatives).sum(-1)

    def predict_actions(self, features: Tensor) -> Tensor:
        """Return the median actions [B, A] for `features`."""
        return self.head(features).chunk(2, dim=-1)[0].tanh()


class ActionValueCritic(nn.Module):
    def __init__(self, spec: EnvSpec, config: PolicyConfig) -> None:
        """Build `CRITIC_COUNT` copies of the critic's network of `config`, for `spec`."""
        super().__init__()
        network = config.critic_network or config.network
        extractors = [
            FeatureExtractor(spec, network, spec.action_size) for _ in range(CRITIC_COUNT)
        ]
        self.members = nn.ModuleList(
            nn.Sequential(
                extractor, init_orthogonal(nn.Linear(extractor.output_size, 1), gain=0.01)
            )
            for extractor in extractors
        )
        self.value_scale = config.value_scale

    def forward(self, inputs: NormalizedObservation, actions: Tensor) -> Tensor:
        """Return each member's value [B, CRITIC_COUNT] of `actions` [B, A] at `inputs`."""
        inputs = inputs._replace(vector=torch.cat([inputs.vector, actions], dim=1))
        return self.value_scale * torch.cat([member(inputs) for member in self.members], dim=1)


class SACPolicy(Policy):
    actor: SquashedGaussianActor

    def __init__(self, spec: EnvSpec, config: PolicyConfig) -> None:
        """Build the normalizer, actor and critic for `spec`, with the networks of `config`."""
        super().__init__(spec, config, SquashedGaussianActor(spec, config))
        self.critic = ActionValueCritic(spec, config)
