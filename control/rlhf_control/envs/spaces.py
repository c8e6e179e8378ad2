"""Conversion between Gymnasium's spaces and flat observations and normalized actions."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlhf_control.envs.actions import create_action_adapter
from rlhf_control.envs.base import Array, EnvSpec
from rlhf_data import InputError

MIN_IMAGE_SIDE = 8

type KeyPath = tuple[Any, ...]


class SpaceAdapter:
    """Converts the observations and actions of one environment, whose layout is `spec`.

    Args:
        observation_space: The environment's observation space.
        action_space: The environment's action space.
        flatten_nested_images: Treat stacks of color frames, and images in a Tuple, as vectors.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        flatten_nested_images: bool = False,
    ) -> None:
        self.observation_space = observation_space
        self.image_spaces: dict[KeyPath, Any] = {}
        self.vector_spaces: dict[KeyPath, Any] = {}
        for path, space, is_in_tuple in _iter_leaf_spaces(observation_space):
            is_nested = is_in_tuple or len(space.shape) > 3
            is_image = _is_image(space) and not (is_nested and flatten_nested_images)
            (self.image_spaces if is_image else self.vector_spaces)[path] = space
        self.actions = create_action_adapter(action_space)
        self.spec = EnvSpec(
            action_size=self.actions.size,
            is_discrete=self.actions.is_discrete,
            vector_size=sum(map(spaces.flatdim, self.vector_spaces.values())),
            image_shapes=tuple(map(_get_image_shape, self.image_spaces.values())),
        )

    def encode_observation(self, observation: Any) -> Array:
        """Return a flat copy [O] of `observation`, so the environment may reuse its buffer."""
        try:
            arrays = [
                _flatten_image(space, reduce(getitem, path, observation))
                for path, space in self.image_spaces.items()
            ]
            for path, space in self.vector_spaces.items():
                arrays.append(np.asarray(spaces.flatten(space, reduce(getitem, path, observation))))
            flat = np.concatenate(arrays)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"an observation does not match the observation space: {error!r}"
            ) from error
        if len(flat) != self.spec.observation_size:
            raise InputError(
                f"an observation has {len(flat)} values, "
                f"but the observation space has {self.spec.observation_size}"
            )
        if not np.isfinite(flat).all():
            raise InputError("the environment returned an observation with NaN or infinity")
        return flat.astype(self.spec.observation_dtype, copy=False)

    def decode_observations(self, observations: Array) -> Any:
        """Invert `encode_observation` on `observations` [B, O], keeping the batch axis."""
        leaves, start = {}, 0
        for path, space in (self.image_spaces | self.vector_spaces).items():
            rows = observations[:, start : start + spaces.flatdim(space)]
            unflatten = _unflatten_image if path in self.image_spaces else spaces.unflatten
            leaves[path] = np.stack([unflatten(space, row) for row in rows])
            start += rows.shape[1]
        return _nest_leaves(self.observation_space, leaves)


def _iter_leaf_spaces(
    space: Space[Any], path: KeyPath = (), is_in_tuple: bool = False
) -> Iterator[tuple[KeyPath, Any, bool]]:
    if isinstance(space, spaces.Dict):
        for key, subspace in space.items():
            yield from _iter_leaf_spaces(subspace, (*path, key), is_in_tuple)
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space):
            yield from _iter_leaf_spaces(subspace, (*path, index), is_in_tuple=True)
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield path, space, is_in_tuple
    else:
        raise InputError(
            "observations must be Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of "
            f"those, not {space}"
        )


def _nest_leaves(space: Space[Any], leaves: Mapping[KeyPath, Array], path: KeyPath = ()) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest_leaves(space[key], leaves, (*path, key)) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest_leaves(space[i], leaves, (*path, i)) for i in range(len(space)))
    return leaves[path]


def _is_image(space: Any) -> bool:
    """An image is uint8 with 2 to 4 dimensions, or has 3 or 4 and a range within [0, 255]."""
    if not isinstance(space, spaces.Box) or not 2 <= space.low.ndim <= 4:
        return False
    has_pixel_range = space.low.ndim > 2 and space.low.min() == 0 and space.high.max() <= 255
    is_large = min(_get_image_shape(space)[1:]) >= MIN_IMAGE_SIDE
    return bool(is_large and (has_pixel_range or space.dtype == np.uint8))


def _get_image_shape(space: spaces.Box) -> tuple[int, int, int]:
    """The frames of a stack become channels."""
    *channel_axes, height, width = _to_channels_first(space.low).shape
    return math.prod(channel_axes), height, width


def _to_channels_first(image: Array) -> Array:
    """Return a view of `image` whose last axes are height and width."""
    is_channels_last = image.ndim > 2 and image.shape[-1] < image.shape[-3]
    return np.moveaxis(image, -1, -3) if is_channels_last else image


def _flatten_image(space: spaces.Box, image: Any) -> Array:
    """Return the pixels of `image`, channels first, scaled to [0, 255]."""
    pixels, maximum = _to_channels_first(np.asarray(image)).ravel(), float(space.high.max())
    return pixels if maximum == 255 else pixels * (255 / maximum)


def _unflatten_image(space: Any, pixels: Array) -> Array:
    image = np.empty(space.shape, space.dtype)
    view, values = _to_channels_first(image), pixels * (float(space.high.max()) / 255)
    view[:] = (values if image.dtype.kind == "f" else np.rint(values)).reshape(view.shape)
    return image
