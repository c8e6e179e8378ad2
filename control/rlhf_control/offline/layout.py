"""Converting recorded observations and actions to the layout that the networks read."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rlhf.runs.config import to_json
from rlhf_control.envs.base import Array, EnvSpec
from rlhf_control.offline.trajectories import Trajectories
from rlhf_control.serialization import parse_config
from rlhf_data import InputError, Store
from rlhf_data.store import DATABASE

MAX_ACTIONS = 65_536


@dataclass(frozen=True)
class ActionSpace:
    """The environment's action space, which recorded actions do not determine."""

    bounds: tuple[float, float] | None = None
    """The lower and upper bound of continuous actions. None means -1 and 1."""
    count: int | None = None
    """The number of discrete actions. None means the largest recorded action plus one."""

    def __post_init__(self) -> None:
        if self.bounds and self.count is not None:
            raise InputError("give --action-range or --action-count, not both")
        if self.bounds and not -np.inf < self.bounds[0] < self.bounds[1] < np.inf:
            raise InputError(f"--action-range {self.bounds} must be finite and increasing")
        if self.count is not None and not 1 <= self.count <= MAX_ACTIONS:
            raise InputError(f"--action-count ({self.count}) must be from 1 to {MAX_ACTIONS}")


def open_clip_store(directory: Path) -> Store:
    """Open the store in `directory`, and raise `InputError` unless it holds clips."""
    if (directory / "store" / DATABASE).is_file():
        raise InputError(f"{directory} is a run directory: its labels are in {directory / 'store'}")
    store = Store(directory)
    if store.subject.get("kind") != "clips":
        raise InputError(f"the store {directory} holds text, not clips")
    return store


def get_store_spec(store: Store) -> EnvSpec:
    """Return the layout of the clips in `store`."""
    if "layout" not in store.subject:
        raise InputError(
            f"the store {store.directory} records no layout: export and import it with rlhf convert"
        )
    return parse_config(EnvSpec, store.subject["layout"], "layout.")


def encode_trajectories(
    trajectories: Trajectories, action_space: ActionSpace
) -> tuple[Trajectories, EnvSpec]:
    """Return `trajectories` with flat observations and actions in policy units, and their layout.

    An export is already encoded, and has its layout. For any other file, `action_space` applies.
    """
    if "layout" in trajectories.subject:
        if action_space != ActionSpace():
            raise InputError("--action-range and --action-count do not apply to exported clips")
        spec = parse_config(EnvSpec, trajectories.subject["layout"], "layout.")
        _check_layout(trajectories, spec)
        return trajectories, spec
    observations, spec = _encode_observations(trajectories.observations)
    actions, action_size = _encode_actions(trajectories.actions, action_space)
    spec = replace(spec, action_size=action_size, is_discrete=actions.ndim == 1)
    subject = trajectories.subject | {"layout": to_json(spec)}
    return replace(trajectories, observations=observations, actions=actions, subject=subject), spec


def _encode_observations(observations: Array) -> tuple[Array, EnvSpec]:
    """Encode as `LearnedRewardWrapper` does. Only uint8 arrays can be images."""
    if observations.dtype != np.uint8:
        vectors = observations.reshape(len(observations), -1).astype(np.float32, copy=False)
        return vectors, EnvSpec(1, is_discrete=True, vector_size=vectors.shape[1])
    from gymnasium import spaces

    from rlhf_control.envs.spaces import SpaceAdapter

    space = spaces.Box(0, 255, observations.shape[1:], np.uint8)
    adapter = SpaceAdapter(space, spaces.Discrete(1))
    return np.stack(list(map(adapter.encode_observation, observations))), adapter.spec


def _encode_actions(actions: Array, space: ActionSpace) -> tuple[Array, int]:
    """Return discrete indices [S] or continuous actions [S, size], and the action size."""
    is_integer_column = actions.dtype.kind != "f" and actions.size == len(actions)
    if space.count or (is_integer_column and not space.bounds):
        action_count = space.count or int(np.clip(float(actions.max()) + 1, 1, MAX_ACTIONS))
        _check_discrete_actions(actions, action_count)
        return actions.ravel().astype(np.int64), action_count
    low, high = space.bounds or (-1, 1)
    scaled = (actions.reshape(len(actions), -1) - (high + low) / 2) / ((high - low) / 2)
    return scaled.astype(np.float32, copy=False), scaled.shape[1]


def _check_discrete_actions(actions: Array, action_count: int) -> None:
    if actions.size != len(actions):
        raise InputError(f"discrete actions need one value per step, not shape {actions.shape}")
    values = actions.ravel()
    if (is_invalid := (values < 0) | (values >= action_count) | (values % 1 != 0)).any():
        index = is_invalid.argmax()
        raise InputError(
            f"actions[{index}] is {values[index]}, but a discrete action is an integer from 0 to "
            f"{action_count - 1}: see --action-count and --action-range"
        )


def _check_layout(trajectories: Trajectories, spec: EnvSpec) -> None:
    actual = trajectories.observations[0].size * spec.frame_stack, trajectories.actions[0].size
    expected = spec.observation_size, 1 if spec.is_discrete else spec.action_size
    if actual != expected or spec.frame_stack < 1:
        raise InputError(
            f"observations {trajectories.observations.shape} and actions "
            f"{trajectories.actions.shape} do not have the layout in the array subject: {spec}"
        )
    if spec.is_discrete:
        _check_discrete_actions(trajectories.actions, spec.action_size)
