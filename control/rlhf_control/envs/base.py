"""The interface between the control loop and an environment."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rlhf_control.serialization import StoredConfig, stored_as
from rlhf_data import InputError

type Array = NDArray[Any]

type Region = tuple[int, int, int, int]
"""The top, bottom, left and right pixel bounds of a rectangle."""


@dataclass(frozen=True)
class EnvSpec(StoredConfig):
    """The layout of observations and actions.

    An observation is one flat array: the pixels of each image, followed by a vector.
    """

    action_size: Annotated[int, stored_as("actions")]
    """The number of discrete actions, or of continuous dimensions, each in [-1, 1]."""
    is_discrete: Annotated[bool, stored_as("discrete")]
    vector_size: Annotated[int, stored_as("vector")] = 0
    image_shapes: Annotated[tuple[tuple[int, int, int], ...], stored_as("images")] = ()
    """The channels, height and width of each image."""
    frame_stack: Annotated[int, stored_as("history")] = 1
    """An observation concatenates this many frames. Clips store each frame once."""
    masked_regions: Annotated[tuple[Region, ...], stored_as("hidden")] = ()
    """The regions of each frame that are set to zero."""

    @property
    def observation_size(self) -> int:
        return sum(map(math.prod, self.image_shapes)) + self.vector_size

    @property
    def frame_size(self) -> int:
        return self.observation_size // self.frame_stack

    @property
    def observation_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.vector_size else np.uint8)

    @property
    def frame_bytes(self) -> int:
        return self.frame_size * self.observation_dtype.itemsize

    def mask_frames(self, frames: Array) -> Array:
        """Set `masked_regions` to zero in the flat `frames`, in place, and return them."""
        for top, bottom, left, right in self.masked_regions:
            frames.reshape(-1, *self.image_shapes[0][1:])[:, top:bottom, left:right] = 0
        return frames

    def sample_actions(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` uniformly random actions from `rng`: [count, ...]."""
        if self.is_discrete:
            return rng.integers(self.action_size, size=count)
        return rng.uniform(-1, 1, (count, self.action_size))

    def check_compatible(self, other: EnvSpec) -> None:
        """Raise `InputError` unless a network that was trained on this spec accepts `other`."""
        trained, requested = (
            (spec.image_shapes, spec.vector_size, spec.action_size, spec.is_discrete)
            for spec in (self, other)
        )
        if trained != requested:
            raise InputError(f"the run was trained on {self}, but this environment has {other}")


@dataclass(frozen=True)
class StepResult:
    """What the policy may observe of a step. An episode that ends is reset in the same step."""

    observations: Array  # [N, O] the input of the next action, after any reset
    next_observations: Array  # [N, O] the result of this action, before any reset
    terminated: NDArray[np.bool_]  # [N] the episode reached a terminal state
    truncated: NDArray[np.bool_]  # [N] the episode reached its time limit


@dataclass(frozen=True)
class GroundTruth:
    """What only labellers, the true-reward baseline and evaluation may read of a step."""

    rewards: Array  # [N]
    episode_metrics: dict[str, Array]  # [N] per name, summed over an episode; has `true_return`
    episode_ended: NDArray[np.bool_]  # [N] even if `StepResult` hides the end from the policy
    infos: Sequence[dict[str, Any]] = ()  # N, or none if the environment has no `info`


@dataclass(frozen=True)
class VectorEnvOptions:
    num_envs: int
    seed: int = 0
    num_rendered_envs: int = 0
    """The first `num_rendered_envs` environments provide render states."""
    is_training: bool = False
    time_limit_range: tuple[int, int] | None = None
    """The hyperparameter `train_time_limit_range`, which only MuJoCo tasks support."""
    stagger_episodes: bool = False
    """The hyperparameter of that name, which only Gymnasium environments read."""


class VectorEnv(Protocol):
    """N environments that step together. A returned array is never modified afterwards."""

    spec: EnvSpec
    fps: float
    """Steps per second of video."""

    def reset(self) -> Array:
        """Return the first observations [N, O], which the seed determines on every call."""

    def step(self, actions: Array) -> tuple[StepResult, GroundTruth]:
        """Apply `actions` [N, ...]."""

    def get_render_states(self) -> Array:
        """Return the input of `render_frames` for the last step: [num_rendered_envs, ...]."""

    def render_frames(self, render_states: Array, for_labelling: bool) -> Array:
        """Return RGB frames [B, height, width, 3] of `render_states` [B, ...].

        With `for_labelling`, the score is masked.
        """

    def decode_steps(self, observations: Array, actions: Array) -> tuple[Any, Array]:
        """Return flat `observations` [B, O] and the policy's `actions` in the native format."""

    def close(self) -> None: ...


type VectorEnvFactory = Callable[[VectorEnvOptions], VectorEnv]


class RenderError(Exception):
    """The environment cannot be rendered on this machine. The message states the cause."""
