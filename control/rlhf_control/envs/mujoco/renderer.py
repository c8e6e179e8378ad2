"""Offscreen rendering of a MuJoCo model from stored joint positions."""

import mujoco
import numpy as np

from rlhf_control.envs.base import Array
from rlhf_control.envs.mujoco.tasks import MujocoTask
from rlhf_control.envs.opengl import create_gl_context

WIDTH, HEIGHT = 384, 288


class MujocoRenderer:
    """Renders from `task.camera`. For locomotion, it tracks the body over a checkered floor.

    Shadows, reflections and multisampling are disabled, because they dominate the cost of software
    rendering. `model` is modified, so it must not be the one that is simulated.
    """

    def __init__(self, model: mujoco.MjModel, task: MujocoTask) -> None:
        self.model, self.data, self.is_tracking = model, mujoco.MjData(model), task.is_locomotion
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        if task.is_locomotion:
            _configure_floor(model)
        self.camera = mujoco.MjvCamera()
        self.camera.azimuth, self.camera.lookat[:] = 90, 0
        self.camera.distance, self.camera.elevation, self.camera.lookat[2] = task.camera
        self.gl_context = create_gl_context(WIDTH, HEIGHT)
        self.scene = mujoco.MjvScene(model, maxgeom=1000)
        self.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)

    def render_frame(self, qpos: Array) -> Array:
        """Return the RGB frame [height, width, 3] of the joint positions `qpos` [nq]."""
        self.data.qpos[:] = qpos
        mujoco.mj_fwdPosition(self.model, self.data)
        if self.is_tracking:
            self.camera.lookat[:2] = self.data.subtree_com[1, :2]
        categories, viewport = mujoco.mjtCatBit.mjCAT_ALL, mujoco.MjrRect(0, 0, WIDTH, HEIGHT)
        mujoco.mjv_updateScene(
            self.model, self.data, mujoco.MjvOption(), None, self.camera, categories, self.scene
        )
        pixels = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        self.gl_context.make_current()
        mujoco.mjr_render(viewport, self.scene, self.context)
        mujoco.mjr_readPixels(pixels, None, viewport, self.context)
        return pixels[::-1]


def _configure_floor(model: mujoco.MjModel) -> None:
    material = model.geom_matid[0]
    model.geom_size[0] = 0, 0, 2
    model.mat_texuniform[material], model.mat_texrepeat[material] = True, 1
    model.mat_reflectance[material] = model.mat_specular[material] = 0
    texture = model.mat_texid[material].max()
    texture_sizes = model.tex_width * model.tex_height * model.tex_nchannel
    texels = model.tex_data[model.tex_adr[texture] :][: texture_sizes[texture]]
    texels[:] = 40 + texels // 6  # At full contrast, the body is hard to see against the floor.
