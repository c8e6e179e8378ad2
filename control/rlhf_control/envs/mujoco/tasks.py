"""The eight MuJoCo tasks: Gymnasium's v5 models and observations, with the paper's rewards.

There are no torque costs, because a rater cannot see them. No task terminates, because termination
would leak the goal to the policy; a height or angle term replaces it. The paper gives no formulas,
so these are rl-teacher's. Ant's observation has no contact forces.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mujoco.batch import Batch

from rlhf_control.envs.base import Array

type InitialStateSampler = Callable[[np.random.Generator, Array, int], tuple[Array, Array]]
"""Maps a generator, the default positions [N, nq] and nv to initial positions and velocities."""

type MetricFunction = Callable[[Array, Array], dict[str, Array]]
"""Maps a step's forward distances [N] and episode-end flags [N] to episode metrics."""


class CameraPose(NamedTuple):
    distance: float = 3.2
    elevation: float = -10
    target_height: float = 0.8


@dataclass(frozen=True)
class MujocoTask:
    xml_file: str
    frame_skip: int
    sample_initial_state: InitialStateSampler
    get_observation: Callable[[Batch], list[Array]]
    compute_reward: Callable[[Batch, Array], Array]
    """Maps the simulations after a step and their forward speeds [N] to rewards [N]."""
    question: str
    fps: float
    """Steps per second of video, at which a clip of the default length lasts 1.5 seconds."""
    horizon: int = 1000
    is_locomotion: bool = True
    create_metric_function: Callable[[Batch], MetricFunction] | None = None
    camera: CameraPose = CameraPose()  # noqa: RUF009  Immutable.


def create_noise_sampler(scale: float, normal_velocities: bool = False) -> InitialStateSampler:
    """Return a sampler that adds uniform noise in `[-scale, scale]` to the default state.

    With `normal_velocities`, velocities are normal instead, with standard deviation `scale`.
    """

    def sample_state(rng: np.random.Generator, qpos0: Array, nv: int) -> tuple[Array, Array]:
        positions, shape = qpos0 + rng.uniform(-scale, scale, qpos0.shape), (len(qpos0), nv)
        noise = rng.normal(size=shape) if normal_velocities else rng.uniform(-1, 1, shape)
        return positions, scale * noise

    return sample_state


def _sample_reacher_state(rng: np.random.Generator, qpos0: Array, nv: int) -> tuple[Array, Array]:
    positions, velocities = create_noise_sampler(0.1)(rng, qpos0, nv)
    radius, angle = 0.2 * np.sqrt(rng.random(len(qpos0))), rng.uniform(0, 2 * np.pi, len(qpos0))
    positions[:, 2:] = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return positions, velocities * [0.05, 0.05, 0, 0]


def _get_target_offset(sim: Batch) -> Array:
    return np.asarray(sim.body("fingertip").xpos - sim.body("target").xpos)


def _get_reacher_observation(sim: Batch) -> list[Array]:
    angles, target = sim.qpos[:, :2], sim.qpos[:, 2:]
    return [np.cos(angles), np.sin(angles), target, sim.qvel[:, :2], _get_target_offset(sim)[:, :2]]


def _get_double_pendulum_observation(sim: Batch) -> list[Array]:
    cart, angles = sim.qpos[:, :1], sim.qpos[:, 1:]
    velocities, force = sim.qvel.clip(-10, 10), sim.qfrc_constraint[:, :1].clip(-10, 10)
    return [cart, np.sin(angles), np.cos(angles), velocities, force]


def _compute_double_pendulum_reward(sim: Batch, speed: Array) -> Array:
    x, _, height = sim.site_xpos[:, 0].T
    penalty = 0.01 * x**2 + (height - 2) ** 2 + sim.qvel[:, 1:] ** 2 @ [1e-3, 5e-3]
    return np.asarray(10 - penalty + 10 * (height - 1))


FORWARD_QUESTION = "Which one moves to the right faster?"
UPRIGHT_QUESTION = "Which one moves to the right faster, while staying upright?"

TASKS: dict[str, MujocoTask] = {
    "hopper": MujocoTask(
        "hopper.xml",
        frame_skip=4,
        sample_initial_state=create_noise_sampler(0.005),
        get_observation=lambda sim: [sim.qpos[:, 1:], sim.qvel.clip(-10, 10)],
        compute_reward=lambda sim, speed: speed + 1 + (sim.qpos[:, 1] - 1),
        question=UPRIGHT_QUESTION,
        fps=40,
    ),
    "walker": MujocoTask(
        "walker2d_v5.xml",
        frame_skip=4,
        sample_initial_state=create_noise_sampler(0.005),
        get_observation=lambda sim: [sim.qpos[:, 1:], sim.qvel.clip(-10, 10)],
        compute_reward=lambda sim, speed: speed + 1 + (sim.qpos[:, 1] - 2),
        question=UPRIGHT_QUESTION,
        fps=30,
    ),
    "cheetah": MujocoTask(
        "half_cheetah.xml",
        frame_skip=5,
        sample_initial_state=create_noise_sampler(0.1, normal_velocities=True),
        get_observation=lambda sim: [sim.qpos[:, 1:], sim.qvel],
        compute_reward=lambda sim, speed: speed,
        question=FORWARD_QUESTION,
        fps=20,
    ),
    "swimmer": MujocoTask(
        "swimmer.xml",
        frame_skip=4,
        sample_initial_state=create_noise_sampler(0.1),
        get_observation=lambda sim: [sim.qpos[:, 2:], sim.qvel],
        compute_reward=lambda sim, speed: speed,
        question=FORWARD_QUESTION,
        fps=40,
        camera=CameraPose(6.0, -60, 0.0),
    ),
    "ant": MujocoTask(
        "ant.xml",
        frame_skip=5,
        sample_initial_state=create_noise_sampler(0.1, normal_velocities=True),
        get_observation=lambda sim: [sim.qpos[:, 2:], sim.qvel],
        compute_reward=lambda sim, speed: speed + (sim.qpos[:, 2] - 1.2),
        question=UPRIGHT_QUESTION,
        fps=20,
        camera=CameraPose(5.0, -30, 0.5),
    ),
    "reacher": MujocoTask(
        "reacher.xml",
        frame_skip=2,
        sample_initial_state=_sample_reacher_state,
        get_observation=_get_reacher_observation,
        compute_reward=lambda sim, speed: -np.linalg.norm(_get_target_offset(sim), axis=1),
        question="Which arm keeps its tip closer to the red target?",
        fps=10,
        horizon=50,
        is_locomotion=False,
        camera=CameraPose(0.9, -80, 0.0),
    ),
    "pendulum": MujocoTask(
        "inverted_pendulum.xml",
        frame_skip=2,
        sample_initial_state=create_noise_sampler(0.01),
        get_observation=lambda sim: [sim.qpos, sim.qvel],
        compute_reward=lambda sim, speed: 1 - sim.qpos[:, 1] ** 2,
        question="Which pole stays more upright?",
        fps=10,
        horizon=25,
        is_locomotion=False,
        camera=CameraPose(2.5, -10, 0.3),
    ),
    "double-pendulum": MujocoTask(
        "inverted_double_pendulum.xml",
        frame_skip=5,
        sample_initial_state=create_noise_sampler(0.1, normal_velocities=True),
        get_observation=_get_double_pendulum_observation,
        compute_reward=_compute_double_pendulum_reward,
        question="Which pole keeps its tip higher?",
        fps=10,
        horizon=50,
        is_locomotion=False,
    ),
}
