"""Using a finished run's policy and reward on a Gymnasium environment."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import torch
from torch import Tensor

from rlhf_control.envs.base import EnvSpec
from rlhf_control.envs.factory import Env
from rlhf_control.envs.spaces import SpaceAdapter
from rlhf_control.weights import load_actor_critic, load_reward
from rlhf_data import InputError


def load_policy(run: Path | str, env: Env) -> Callable[[Any], Any]:
    """Return a function from an observation to the action that evaluation would take.

    Args:
        run: The directory of a finished control run.
        env: An environment with the spaces that the run was trained on.
    """
    policy = load_actor_critic(run)
    adapter = _create_adapter(env, policy.spec)

    def predict_action(observation: Any) -> Any:
        actions = policy.predict_actions(_encode_observation(adapter, policy.spec, observation))
        return adapter.actions.decode_action(actions[0].numpy())

    return predict_action


class LearnedRewardWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Replaces the reward with the one that a run last trained its policy on.

    The environment's own reward is kept as `info["true_reward"]`.

    Args:
        env: An environment with the spaces that the run was trained on.
        run: The directory of a finished control run, or of a `clip_reward` run.
        gamma: The discount factor that you will train with. A terminating step also returns the
            discounted sum of the learned reward after termination.
        reward_network: The run's `reward_network`, if it had one.
    """

    def __init__(
        self,
        env: Env,
        run: Path | str,
        gamma: float = 0.99,
        reward_network: str | Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(env)
        if not 0 <= gamma < 1:
            raise InputError(f"gamma ({gamma}) must be at least 0 and less than 1")
        self.reward_source, self.gamma = load_reward(run, user_network=reward_network), gamma
        self.adapter = _create_adapter(env, self.reward_source.ensemble.spec)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, true_reward, terminated, truncated, info = self.env.step(action)
        ensemble = self.reward_source.ensemble
        raw_rewards = ensemble(
            _encode_observation(self.adapter, ensemble.spec, observation),
            torch.from_numpy(self.adapter.actions.encode_action(action))[None],
        )
        reward = self.reward_source.compute_training_rewards(
            raw_rewards, torch.tensor([bool(terminated)]), self.gamma
        ).item()
        return observation, reward, terminated, truncated, info | {"true_reward": true_reward}


def _create_adapter(env: Env, trained_spec: EnvSpec) -> SpaceAdapter:
    adapter = SpaceAdapter(env.observation_space, env.action_space)
    if len(adapter.spec.image_shapes) > len(trained_spec.image_shapes):
        adapter = SpaceAdapter(env.observation_space, env.action_space, flatten_nested_images=True)
    trained_spec.check_compatible(adapter.spec)
    return adapter


def _encode_observation(adapter: SpaceAdapter, spec: EnvSpec, observation: Any) -> Tensor:
    """Return a batch of one observation [1, O], with the regions of `spec` masked."""
    return torch.from_numpy(spec.mask_frames(adapter.encode_observation(observation)[None]))
