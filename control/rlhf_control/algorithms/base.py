"""The interface between the control loop and a policy optimization algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlhf.runs.checkpoint import restore_optimizer
from rlhf.runtime import distributed
from rlhf_control.algorithms.buffers import Transitions
from rlhf_control.algorithms.config import PolicyConfig
from rlhf_control.algorithms.optimizers import create_optimizer
from rlhf_control.algorithms.policy import Policy
from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.state_dict import export_state_dict, import_state_dict


class Algorithm[Config: PolicyConfig, Network: Policy](ABC):
    """Owns the policy, its optimizer and their schedules.

    To add an algorithm, subclass this or `OnPolicyAlgorithm`, and its config class, and list both
    in `registry.py`. Every rank calls each method.

    Args:
        spec: The layout of observations and actions.
        config: The algorithm's hyperparameters.
        device: The device of the networks.
    """

    policy_class: Callable[[EnvSpec, PolicyConfig], Network]

    def __init__(self, spec: EnvSpec, config: Config, device: torch.device | str = "cpu") -> None:
        self.config = config
        self.policy = self.policy_class(spec, config).to(device)
        distributed.broadcast_tensors(self.policy.parameters())
        self.optimizer = create_optimizer(self.optimized_module, config)
        self.update_count = 0

    @property
    def optimized_module(self) -> nn.Module:
        """The part of `policy` that `optimizer` updates."""
        return self.policy

    @classmethod  # noqa: B027
    def check_spec(cls, spec: EnvSpec) -> None:
        """Raise `InputError` if the algorithm does not support the spaces of `spec`."""

    @property
    def pretrains(self) -> bool:
        """Whether the policy should maximize novelty until the first query."""
        return False

    def record_rollout(self, rollout: Transitions, raw_rewards: Tensor) -> None:  # noqa: B027
        """Receive every collected `rollout` and its `raw_rewards` [T, N, M], to replay them."""

    def sample_replay(self) -> tuple[Transitions, Tensor] | None:
        """Return recorded steps and their raw rewards, or None to train on the last rollout."""
        return None

    def reset_critic(self) -> None:  # noqa: B027
        """Called when the reward changes from novelty to the learned one."""

    @abstractmethod
    def train_on_rollout(
        self, rollout: Transitions, rewards: Tensor, progress: float
    ) -> dict[str, float]:
        """Update the policy, and return metrics.

        Args:
            rollout: This rank's steps, from the collector or from `sample_replay`.
            rewards: Their final training rewards: [T, N].
            progress: The completed fraction of the run, which drives the schedules.
        """

    def advance_schedule(self, progress: float) -> float:
        """Count one update, and return the multiplier of its step size at `progress`."""
        self.update_count += 1
        warmup_scale = min(1, self.update_count / (self.config.warmup_updates + 1))
        return warmup_scale * interpolate_linearly(1, self.config.final_step_scale, progress)

    def load_initial_policy(self, weights: Mapping[str, Tensor]) -> None:
        """Start from `weights`, the state dict of an earlier run's policy."""
        self.policy.load_state_dict(weights)

    def state_dict(self) -> dict[str, Any]:
        return {
            "agent": export_state_dict(self.policy),
            "optimiser": self.optimizer.state_dict(),
            "updates": self.update_count,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the policy, the optimizer and the update count from `state`."""
        import_state_dict(self.policy, state["agent"])
        restore_optimizer(self.optimizer, state["optimiser"])
        self.update_count = state["updates"]


def interpolate_linearly(start: float, end: float, fraction: float) -> float:
    """Return the value at `fraction` of the way from `start` to `end`."""
    return start + fraction * (end - start)
