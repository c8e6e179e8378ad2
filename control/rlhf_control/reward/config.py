"""The hyperparameters of the reward model."""

from dataclasses import dataclass
from typing import Annotated

from rlhf.runs.config import NonNegativeFloat, PositiveFloat, PositiveInt, UnitInterval
from rlhf_control.modules.config import NetworkConfig
from rlhf_control.serialization import StoredConfig, stored_as


@dataclass(frozen=True, kw_only=True)
class RewardConfig(StoredConfig):
    network: NetworkConfig
    """The network of each ensemble member."""
    uses_actions: Annotated[bool, stored_as("reads_actions")]
    """Whether the action is an input. On Atari, the policy would exploit a small bias of the model
    toward one action."""
    member_count: Annotated[PositiveInt, stored_as("members")] = 3
    """The size of the ensemble."""
    label_noise: Annotated[UnitInterval, stored_as("noise")] = 0.1
    """The assumed probability that a label is uniformly random."""
    std: PositiveFloat
    """The standard deviation that each member's rewards are normalized to."""
    normalization_steps: Annotated[PositiveInt, stored_as("memory")]
    """The running mean and standard deviation of rewards cover about this many steps."""
    max_labels: Annotated[PositiveInt, stored_as("window")] = 3000
    """Training uses this many of the most recent labels."""
    batch_size: PositiveInt
    """The labels in each update."""
    learning_rate: PositiveFloat
    """Adam's learning rate."""
    initial_epochs: Annotated[NonNegativeFloat, stored_as("first_epochs")]
    """The passes over the initial labels, before the policy starts to learn."""
    samples_per_step: Annotated[NonNegativeFloat, stored_as("pairs_per_step")]
    """The labels sampled for training per environment step."""
    samples_per_label: Annotated[NonNegativeFloat, stored_as("pairs_per_label")] = 0.0
    """The labels sampled for training per new label."""
    error_priority: Annotated[NonNegativeFloat, stored_as("focus")] = 0.0
    """A label is sampled in proportion to 1 + this * error^2, so that rare events are learned."""
    l2: NonNegativeFloat = 1e-4
    """The initial L2 coefficient. It adapts to keep the validation loss at 1.1 to 1.5 times the
    training loss. 0 disables it."""
    l2_rate: NonNegativeFloat = 1e-3
    """The relative change of the L2 coefficient per update."""
    group_lasso: Annotated[NonNegativeFloat, stored_as("sparsity")] = 0.0
    """The penalty on the norm of each input's weights. Most rewards depend on few inputs."""
    output_penalty: NonNegativeFloat = 0.0
    """The penalty on the square of each step's reward."""
    regression: bool = False
    """Regress on the clips' true returns instead of training on comparisons."""
