"""Creating an OpenGL context without a display."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from rlhf_control.envs.base import RenderError


def preload_triton() -> None:
    """Import Triton, if it is installed. Call this before any OpenGL library is loaded.

    torch's optimizers import Triton. If it is loaded after Mesa, it binds to Mesa's copy of LLVM
    instead of its own, and the process crashes.
    """
    with suppress(ImportError):
        import_module("triton")


def create_gl_context(width: int, height: int) -> Any:
    """Return a current context for frames of up to `width` x `height` pixels.

    Linux uses EGL, unless `MUJOCO_GL` selects another backend.
    """
    preload_triton()
    try:
        if sys.platform == "linux" and os.environ.get("MUJOCO_GL", "egl") == "egl":
            from mujoco.egl import GLContext
        else:
            from mujoco import GLContext
        context = GLContext(width, height)
        context.make_current()
    except Exception as error:  # PyOpenGL raises several exception types for a missing library.
        raise RenderError(
            f"MuJoCo cannot create an OpenGL context ({error!s:.80}). "
            "On Debian or Ubuntu: apt-get install libegl1 libgl1-mesa-dri"
        ) from error
    return context
