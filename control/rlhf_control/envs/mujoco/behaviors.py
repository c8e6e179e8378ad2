"""Behaviors that are intended for human labels.

Each has a scripted reward, so that it can run unattended, and an episode metric that neither the
labeller nor the policy reads.
"""

from dataclasses import replace

import numpy as np
from mujoco.batch import Batch

from rlhf_control.envs.base import Array
from rlhf_control.envs.mujoco.tasks import TASKS, CameraPose

CONTACT_HEIGHT = 0.01
"""A capsule that is less than this many meters above the floor is in contact with it."""
FULL_ROTATION = 2 * np.pi
CHEETAH_FRONT_CAPSULES = [0, 1, 5, 6, 7]
"""The torso, the head and the front leg."""
STEPS_PER_SECOND = 20
"""The step rate of the cheetah's simulation."""


def compute_clearances(sim: Batch) -> Array:
    """Return the height of the lowest point of each capsule in `sim`: [N, capsules].

    The floor is geom 0.
    """
    radius, half_length = sim.model.geom_size[1:, :2].T
    return np.asarray(sim.geom_xpos[:, 1:, 2] - abs(sim.geom_xmat[:, 1:, 8]) * half_length - radius)


def _get_backflip_observation(sim: Batch) -> list[Array]:
    """The pitch grows with every flip, so it is encoded by its sine and cosine."""
    pitch = sim.qpos[:, 2:3]
    return [sim.qpos[:, 1:2], np.sin(pitch), np.cos(pitch), sim.qpos[:, 3:], sim.qvel.clip(-20, 20)]


def _compute_backflip_reward(sim: Batch, speed: Array) -> Array:
    """Reward backward rotation and clearance. With rotation alone, the hopper learns to roll."""
    rotation_speed, clearances = (-sim.qvel[:, 2]).clip(max=6), compute_clearances(sim)
    upper_body, whole_body = clearances[:, :2].min(axis=1), clearances.min(axis=1)
    return np.asarray(rotation_speed + 6 * upper_body.clip(0, 0.3) + 10 * whole_body.clip(0, 0.6))


class BackflipCounter:
    """Counts backward rotations in `sim` that land on the foot, with no torso or thigh contact.

    The shin is not tested, because its end lies inside the ankle.
    """

    def __init__(self, sim: Batch) -> None:
        self.sim = sim
        self.rotations, self.is_valid = np.zeros(sim.nsim), np.ones(sim.nsim, bool)

    def __call__(self, distance: Array, episode_ended: Array) -> dict[str, Array]:
        """Return the flips [N] landed in this step, and reset where `episode_ended` [N].

        `distance` is unused.
        """
        in_contact = compute_clearances(self.sim) < CONTACT_HEIGHT
        self.is_valid &= ~in_contact[:, :2].any(axis=1)
        rotations = np.floor(-self.sim.qpos[:, 2] / FULL_ROTATION + 0.25)
        landed = in_contact[:, 3] & (rotations > self.rotations)
        flips = np.where(landed & self.is_valid, rotations - self.rotations, 0)
        self.rotations = np.where(episode_ended, 0, np.where(landed, rotations, self.rotations))
        self.is_valid |= landed | episode_ended
        return {"landed_flips": flips}


def _compute_front_clearance(sim: Batch) -> Array:
    return np.asarray(compute_clearances(sim)[:, CHEETAH_FRONT_CAPSULES].min(axis=1))


def _compute_one_leg_reward(sim: Batch, speed: Array) -> Array:
    """Reward forward speed, and the clearance of the front leg, the head and the torso."""
    return np.asarray(2 * speed.clip(max=1) + 10 * _compute_front_clearance(sim).clip(0, 0.5))


class OneLegDistance:
    """Measures the meters in `sim` while only the back leg has had floor contact for a second."""

    def __init__(self, sim: Batch) -> None:
        self.sim, self.raised_steps = sim, np.zeros(sim.nsim)

    def __call__(self, distance: Array, episode_ended: Array) -> dict[str, Array]:
        """Return the step's `distance` [N], or 0 where the front was not raised for a second.

        The timer restarts where `episode_ended` [N].
        """
        is_raised = _compute_front_clearance(self.sim) >= CONTACT_HEIGHT
        self.raised_steps = np.where(is_raised & ~episode_ended, self.raised_steps + 1, 0)
        return {"one_leg_distance": distance * (self.raised_steps >= STEPS_PER_SECOND)}


BEHAVIORS = {
    "hopper-backflip": replace(
        TASKS["hopper"],
        get_observation=_get_backflip_observation,
        compute_reward=_compute_backflip_reward,
        create_metric_function=BackflipCounter,
        question="Which one is closer to doing backflips, and landing them on its foot?",
        camera=CameraPose(3.4, -8, 1.0),
    ),
    "cheetah-one-leg": replace(
        TASKS["cheetah"],
        compute_reward=_compute_one_leg_reward,
        create_metric_function=OneLegDistance,
        question="Which one is closer to moving to the right on its back leg alone?",
    ),
}
