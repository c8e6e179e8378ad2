"""The hyperparameters that several algorithms share. Each algorithm's module adds its own."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from rlhf.runs.config import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    UnitInterval,
)
from rlhf_control.modules.config import NetworkConfig
from rlhf_control.serialization import StoredConfig, stored_as


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(StoredConfig):
    algorithm: str
    """The algorithm. Prefer `--algorithm`, which also selects its preset values."""
    network: NetworkConfig
    """The policy network."""
    critic_network: Annotated[NetworkConfig | None, stored_as("critic")] = None
    """The value network, with the keys of `policy.network`. If null, it has the same values."""
    value_scale: PositiveFloat = 1.0
    """The magnitude of a typical value. The critic's output is multiplied by it."""
    initial_std: PositiveFloat = 1.0
    """The initial standard deviation of continuous actions."""
    noise_correlation: UnitInterval = 0.0
    """The correlation of exploration noise between consecutive steps. With very short steps,
    independent noise averages out before it has an effect."""
    num_envs: Annotated[PositiveInt, stored_as("environments")]
    """The number of parallel environments, over all processes."""
    rollout_steps: PositiveInt
    """The steps per environment between updates."""
    gamma: Annotated[float, Field(ge=0, lt=1)]
    """The discount factor."""
    dead_zone: NonNegativeFloat = 0.0
    """Rewards within this many standard deviations of the median become zero. With sparse rewards,
    the policy otherwise fits the reward model's small systematic errors first."""
    optimizer: Annotated[Literal["adam", "rmsprop", "muon"], stored_as("optimiser")] = "adam"
    """The optimizer. Under TRPO, it updates only the critic."""
    learning_rate: PositiveFloat
    """The optimizer's initial learning rate."""
    final_step_scale: Annotated[UnitInterval, stored_as("final_rate")] = 1.0
    """The final fraction of the learning rate, or of TRPO's KL bound. The schedule is linear."""
    warmup_updates: Annotated[NonNegativeInt, stored_as("warm_up")] = 0
    """The updates over which the learning rate, or TRPO's KL bound, rises from zero."""


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(PolicyConfig):
    shared_critic: bool = False
    """The value head reads the policy's features instead of having its own network."""
    gae_lambda: Annotated[UnitInterval, stored_as("lam")]
    """The lambda of generalized advantage estimation."""
    normalize_advantages: Annotated[bool, stored_as("whiten")] = True
    """Standardize the advantages of each rollout."""
    entropy_coefficient: Annotated[NonNegativeFloat, stored_as("entropy")]
    """The initial coefficient of the entropy bonus."""
    final_entropy_coefficient: Annotated[NonNegativeFloat, stored_as("final_entropy")]
    """The final coefficient of the entropy bonus. The schedule is linear."""
    epochs: PositiveInt = 1
    """The optimizer's passes over each rollout."""
    minibatch_count: Annotated[PositiveInt, stored_as("minibatches")] = 1
    """The minibatches in each pass."""
