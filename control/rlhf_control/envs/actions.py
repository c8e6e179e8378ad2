"""Conversion between a Gymnasium action space and the policy's actions."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlhf_control.envs.base import Array
from rlhf_data import InputError

MAX_JOINT_ACTIONS = 1024


class BoxActionAdapter:
    """Maps [-1, 1] affinely to the bounds of each dimension. Integer actions are rounded."""

    is_discrete = False

    def __init__(self, space: spaces.Box) -> None:
        """Raise `InputError` unless `space` has finite bounds."""
        if not space.is_bounded():
            raise InputError(f"a Box action space needs finite bounds, but it is {space}")
        self.space, self.size = space, spaces.flatdim(space)
        self.is_integer = not np.issubdtype(space.low.dtype, np.floating)
        low, high = space.low / 2, space.high / 2  # Halved first, because a sum can overflow.
        self.center, self.scale = high + low, np.maximum(high - low, np.float32(1e-12))

    def decode_action(self, action: Array) -> Any:
        """Return the policy's `action` [size], clipped to [-1, 1], as an element of the space."""
        space = self.space
        scaled = self.center + self.scale * action.clip(-1, 1).reshape(space.shape)
        rounded = np.rint(scaled) if self.is_integer else scaled
        return np.asarray(rounded.clip(space.low, space.high)).astype(space.dtype)

    def encode_action(self, action: Any) -> Array:
        """Return `action`, an element of the space, scaled to [-1, 1]: [size]."""
        return np.asarray((action - self.center) / self.scale, np.float32).ravel()


class DiscreteActionAdapter:
    """Numbers the actions of a Discrete space, or all combinations of a multidimensional one."""

    is_discrete = True

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        """Raise `InputError` if a multidimensional `space` exceeds `MAX_JOINT_ACTIONS` actions."""
        self.space: Space[Any] = space
        if isinstance(space, spaces.MultiBinary):
            counts, self.start = np.full(space.shape, 2), np.zeros((), int)
        else:
            counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            self.start = np.asarray(space.start, np.int64)
        self.counts, self.shape = tuple(counts.ravel().tolist()), counts.shape
        self.size = math.prod(self.counts)
        if self.shape and self.size > MAX_JOINT_ACTIONS:
            raise InputError(
                f"the action space {space} has {self.size} combinations, and the limit is "
                f"{MAX_JOINT_ACTIONS}: use a Box action space"
            )

    def decode_action(self, action: Array) -> Any:
        """Return the element of the space whose zero-based index is the scalar `action`."""
        if not self.shape:
            return int(self.start + action)
        offsets = np.reshape(np.unravel_index(action, self.counts), self.shape)
        return (self.start + offsets).astype(self.space.dtype)

    def encode_action(self, action: Any) -> Array:
        """Return the zero-based scalar index of `action`, an element of the space."""
        offsets = np.ravel(np.asarray(action, np.int64) - self.start)
        return np.asarray(np.ravel_multi_index(tuple(offsets), self.counts), np.int64)


def create_action_adapter(space: Space[Any]) -> BoxActionAdapter | DiscreteActionAdapter:
    """Return the adapter whose `decode_action` maps a policy's action to an element of `space`."""
    if isinstance(space, spaces.Box):
        return BoxActionAdapter(space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return DiscreteActionAdapter(space)
    raise InputError(
        f"the action space must be Box, Discrete, MultiDiscrete or MultiBinary, not {space}"
    )
