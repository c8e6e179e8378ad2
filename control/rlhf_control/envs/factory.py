"""Creating the user's Gymnasium environment."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import mujoco  # noqa: F401  Imported first, so that it ignores the MUJOCO_GL that is set below.

from rlhf.runtime.importing import import_object, is_object_reference
from rlhf_control.envs.base import RenderError
from rlhf_control.envs.control_suite import ID_PREFIX, make_suite_env
from rlhf_control.envs.opengl import preload_triton
from rlhf_data import InputError

type Env = gymnasium.Env[Any, Any]

RENDER_KWARGS: dict[str, Any] = {"render_mode": "rgb_array"}


@dataclass(frozen=True)
class EnvDefinition:
    name: str
    """A Gymnasium id, or a factory as MODULE:NAME or FILE.py:NAME."""
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    horizon: int = 1000
    """The time limit of an environment that has none registered."""
    flatten_nested_images: bool = False
    """See `SpaceAdapter`."""


def make_env(definition: EnvDefinition, is_rendered: bool) -> Env:
    """Create one environment from `definition`, with RGB rendering requested if `is_rendered`."""
    is_suite_task = definition.name.startswith(ID_PREFIX)
    if is_rendered and sys.platform == "linux" and not is_suite_task:
        os.environ.setdefault("MUJOCO_GL", "egl")
        preload_triton()
    if is_object_reference(definition.name):
        return _call_factory(definition.name, definition.kwargs, is_rendered)
    kwargs: dict[str, Any] = {"disable_env_checker": True, **definition.kwargs}
    make = make_suite_env if is_suite_task else gymnasium.make
    try:
        return make(definition.name, **kwargs | (RENDER_KWARGS if is_rendered else {}))
    except (TypeError, gymnasium.error.Error, ModuleNotFoundError) as error:
        if is_rendered:
            raise RenderError(f"{definition.name} rejects render_mode: {error}") from error
        advice = " (see --env-kwargs)" if isinstance(error, TypeError) else ""
        message = f"cannot create the environment {definition.name!r}: {error}{advice}"
        raise InputError(message) from error


def _call_factory(name: str, kwargs: Mapping[str, Any], is_rendered: bool) -> Env:
    factory: Callable[..., Any] = import_object(name)
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise InputError(f"cannot call {name}: {error} (see --env-kwargs)") from None
    try:
        env = factory(**{**kwargs, **RENDER_KWARGS}) if is_rendered else None
    except TypeError:  # The factory, or one that it forwards **kwargs to, has no render_mode.
        env = None
    if env is None:
        env = factory(**kwargs)
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} must return a gymnasium.Env, not {type(env).__name__}")
    return env
