"""The ensemble that predicts a step's reward from its action and the resulting observation."""

import torch
from torch import Tensor, nn

from rlhf.reward.ensemble import EnsembleRewardNormalizer
from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.features import FeatureExtractor, init_orthogonal
from rlhf_control.modules.normalizer import NormalizedObservation, ObservationNormalizer
from rlhf_control.reward.config import RewardConfig
from rlhf_control.reward.user_network import UserRewardNetwork


class RewardNetwork(nn.Module):
    def __init__(self, spec: EnvSpec, config: RewardConfig) -> None:
        """Build `config.network` for `spec`, with action inputs if `config.uses_actions`."""
        super().__init__()
        self.uses_actions = config.uses_actions
        action_size = spec.action_size if config.uses_actions else 0
        self.feature_extractor = FeatureExtractor(spec, config.network, action_size)
        if not spec.image_shapes:  # With zero biases, every unit's kink is at the mean observation.
            layer = self.feature_extractor.input_layer
            layer.bias.data.uniform_(-1.5, 1.5).mul_(layer.weight.data.norm(dim=1))
        # A small gain, because with label noise a confidently wrong prediction has no gradient.
        self.head = init_orthogonal(nn.Linear(self.feature_extractor.output_size, 1), gain=0.01)

    def forward(self, inputs: NormalizedObservation, actions: Tensor) -> Tensor:
        """Return raw rewards [B, 1] for B `inputs` and their `actions` [B, action_size]."""
        if self.uses_actions:
            inputs = inputs._replace(vector=torch.cat([inputs.vector, actions], dim=1))
        return self.head(self.feature_extractor(inputs))


class RewardEnsemble(nn.Module):
    def __init__(
        self, spec: EnvSpec, config: RewardConfig, user_network: str | None = None
    ) -> None:
        """Build `config.member_count` networks for `spec`, which share one input normalizer.

        `user_network` names the user's class or function that replaces `config.network`.
        """
        super().__init__()
        self.spec, self.config, self.user_network = spec, config, user_network
        self.observation_normalizer = ObservationNormalizer(spec)
        self.members = nn.ModuleList(
            UserRewardNetwork(spec, user_network) if user_network else RewardNetwork(spec, config)
            for _ in range(config.member_count)
        )
        self.terminal_reward = nn.Parameter(torch.zeros(config.member_count))
        """Each member's raw reward for a step after termination. It is learned from the labels,
        so that the offset of the rewards favors neither termination nor survival."""
        self.reward_normalizer = EnsembleRewardNormalizer(
            config.member_count, config.std, config.normalization_steps
        )

    @property
    def device(self) -> torch.device:
        return self.terminal_reward.device

    def forward(self, next_observations: Tensor, actions: Tensor) -> Tensor:
        """Return raw rewards [..., M] for `next_observations` [..., O] and their `actions`."""
        batch_shape = next_observations.shape[:-1]
        inputs = self.observation_normalizer(next_observations.flatten(0, -2))
        if self.config.uses_actions or self.user_network:
            if self.spec.is_discrete:
                actions = nn.functional.one_hot(actions, self.spec.action_size)
            actions = actions.flatten(0, -2).clamp(-1, 1)
        rewards = torch.cat([member(inputs, actions) for member in self.members], dim=1)
        return rewards.unflatten(0, batch_shape)

    def compute_input_weight_norms(self) -> Tensor:
        """Return the norm of each input's weights in the first linear layer: [M, inputs]."""
        if self.user_network:  # Its first layer is unknown, so it has no group lasso.
            return self.terminal_reward.new_zeros(len(self.members), 0)
        extractors = (module for module in self.modules() if isinstance(module, FeatureExtractor))
        weights = torch.stack([extractor.input_layer.weight for extractor in extractors])
        return torch.linalg.vector_norm(weights, dim=1)
