"""The architecture of a network."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from rlhf.runs.config import PositiveInt, UnitInterval
from rlhf_control.serialization import StoredConfig, stored_as


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(StoredConfig):
    convolutions: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] = ()
    """The output channels, kernel size and stride of each convolution over an image."""
    row_column_pooling: Annotated[bool, stored_as("pooled")] = False
    """Keep only the maximum of each row and column of the last feature map. An event then has
    similar features anywhere along an edge, so fewer labels of it are needed."""
    static_weight: Annotated[UnitInterval, stored_as("still")] = 1.0
    """The weight of the mean of stacked frames, relative to their differences. Static scenery
    identifies a clip, which lets a reward model memorize its labels."""
    hidden_sizes: Annotated[tuple[PositiveInt, ...], Field(min_length=1), stored_as("hidden")]
    """The width of each fully connected layer."""
    activation: Literal["relu", "leaky_relu", "silu", "tanh"]
    """The activation function of every layer."""
    batch_norm: bool = False
    """Apply batch normalization after each convolution."""
    layer_norm: bool = False
    """Apply layer normalization after each fully connected layer."""
    dropout: UnitInterval = 0.0
    """The dropout probability after each convolution."""
