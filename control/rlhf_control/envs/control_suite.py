"""The DeepMind Control Suite, through Shimmy."""

import io
import logging
import os
import sys
import warnings
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium

from rlhf_control.envs.base import RenderError
from rlhf_control.envs.opengl import create_gl_context, preload_triton
from rlhf_data import InputError

ID_PREFIX = "dm_control/"
INSTALL_ADVICE = "install the extra [dm-control], then: pip install --no-deps dm-control"
"""dm-control requires labmaze, which has no wheel for this Python. The suite does not use it."""


def make_suite_env(env_id: str, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Return `gymnasium.make(env_id, **kwargs)`, filmed in real time by the task's first camera."""
    _register_envs()
    env = gymnasium.make(env_id, **{"render_kwargs": {"camera_id": 0}, **kwargs})
    # Shimmy's value is the step's duration in milliseconds, in a dictionary that all tasks share.
    env.unwrapped.metadata = env.metadata | {"render_fps": 1 / env.get_wrapper_attr("dt")}
    model = env.get_wrapper_attr("physics").model  # These effects dominate software rendering.
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    model.mat_reflectance[:] = 0
    return env


@cache
def _register_envs() -> None:
    if not (find_spec("shimmy") and find_spec("dm_control")):
        raise InputError(f"{ID_PREFIX} tasks need Shimmy and dm-control: {INSTALL_ADVICE}")
    preload_triton()
    if sys.platform == "linux" and "MUJOCO_GL" not in os.environ:  # dm_control reads it once.
        try:
            create_gl_context(1, 1).free()
            os.environ["MUJOCO_GL"] = "egl"
        except RenderError:
            os.environ["MUJOCO_GL"] = "off"
    with redirect_stdout(io.StringIO()):  # Shimmy reports that labmaze's tasks are missing.
        import_module("shimmy")
    # dm_control enables every DeprecationWarning, and triggers one of NumPy's in each step.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"dm_control\.")
    logging.getLogger("absl").addFilter(lambda record: "settotalmass" not in record.getMessage())
