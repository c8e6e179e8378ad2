"""A MuJoCo task, simulated as one native batch."""

import math
from importlib.resources import files

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from rlhf.runtime.devices import get_cpu_count
from rlhf_control.envs.base import Array, EnvSpec, GroundTruth, StepResult, VectorEnvOptions
from rlhf_control.envs.mujoco.renderer import MujocoRenderer
from rlhf_control.envs.mujoco.tasks import MujocoTask
from rlhf_data import InputError

FULL_HORIZON_FRACTION = 1 / 32
"""At least this fraction of the environments runs to the horizon, to provide episode metrics."""
DIVERGENCE_WARNINGS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}"))
    for name in ("QPOS", "QVEL", "QACC", "CTRL")
]


class MujocoEnv:
    """The `VectorEnv` of `options.num_envs` copies of `task`. Episodes end only by truncation."""

    def __init__(self, task: MujocoTask, options: VectorEnvOptions) -> None:
        self.task, self.options, self.fps = task, options, task.fps
        self.model = load_model(task.xml_file)
        thread_count = min(options.num_envs, get_cpu_count())
        self.sim = Batch(self.model, options.num_envs, nthread=thread_count)
        self.step_seconds = self.model.opt.timestep * task.frame_skip
        self.metric_function = (
            task.create_metric_function(self.sim) if task.create_metric_function else None
        )
        self.renderer: MujocoRenderer | None = None
        # A batch computes a derived field only after the first access to it.
        task.compute_reward(self.sim, np.zeros(options.num_envs))
        vector_size = self._get_observations().shape[1]
        self.spec = EnvSpec(self.model.nu, is_discrete=False, vector_size=vector_size)

    def reset(self) -> Array:
        self.rng = np.random.default_rng(self.options.seed)
        num_envs, horizon = self.options.num_envs, self.task.horizon
        self.time_limits, self.elapsed_steps = np.full(num_envs, horizon), np.zeros(num_envs, int)
        if self.options.time_limit_range:
            limits = np.geomspace(*self.options.time_limit_range, num_envs)[::-1]
            first_index = math.ceil(num_envs * FULL_HORIZON_FRACTION)
            self.time_limits[first_index:] = limits.round().clip(max=horizon)[first_index:]
        if self.options.is_training:
            # Stagger the first episodes, so that each rollout covers every phase of an episode.
            self.elapsed_steps = np.arange(num_envs) * self.time_limits // num_envs
        self.is_full_episode = (self.elapsed_steps == 0) & (self.time_limits == horizon)
        """Only episodes of `horizon` steps contribute to episode metrics."""
        self._reset_simulations(np.ones(num_envs, bool))
        return self._get_observations()

    def step(self, actions: Array) -> tuple[StepResult, GroundTruth]:
        previous_x = self.sim.qpos[:, 0].copy()
        self.sim.ctrl[:] = self._scale_actions(actions)
        self._step_simulations()
        self.elapsed_steps += 1
        observations = next_observations = self._get_observations()
        truncated = self.elapsed_steps == self.time_limits
        ground_truth = self._compute_ground_truth(self.sim.qpos[:, 0] - previous_x, truncated)
        self.render_states = self.sim.qpos[: self.options.num_rendered_envs].copy()
        if truncated.any():
            self.elapsed_steps[truncated] = 0
            self.is_full_episode |= truncated & (self.time_limits == self.task.horizon)
            self._reset_simulations(truncated)
            observations = self._get_observations()
        terminated = np.zeros_like(truncated)
        return StepResult(observations, next_observations, terminated, truncated), ground_truth

    def get_render_states(self) -> Array:
        return np.asarray(self.render_states)

    def render_frames(self, render_states: Array, for_labelling: bool) -> Array:
        self.renderer = self.renderer or MujocoRenderer(load_model(self.task.xml_file), self.task)
        return np.stack([self.renderer.render_frame(qpos) for qpos in render_states])

    def decode_steps(self, observations: Array, actions: Array) -> tuple[Array, Array]:
        return observations, self._scale_actions(actions)

    def close(self) -> None:
        self.renderer = None

    def _scale_actions(self, actions: Array) -> Array:
        return actions.clip(-1, 1) * self.model.actuator_ctrlrange[:, 1]

    def _step_simulations(self) -> None:
        try:
            self.sim.step(nstep=self.task.frame_skip)
        except SimulationError as error:
            raise InputError(f"the simulation failed: {error}") from error
        if self.sim.warning[:, DIVERGENCE_WARNINGS].any():  # MuJoCo would reset it and continue.
            raise InputError("the simulation diverged: a state or an action was NaN or too large")

    def _compute_ground_truth(self, distance: Array, truncated: Array) -> GroundTruth:
        speed = distance / self.step_seconds
        rewards = self.task.compute_reward(self.sim, speed)
        metrics = {"true_return": rewards}
        if self.task.is_locomotion:
            metrics["speed"] = speed / self.task.horizon
        if self.metric_function:
            metrics |= self.metric_function(distance, truncated)
        metrics = {name: values * self.is_full_episode for name, values in metrics.items()}
        return GroundTruth(rewards, metrics, truncated & self.is_full_episode)

    def _reset_simulations(self, mask: Array) -> None:
        self.sim.reset(mask)
        qpos0 = np.tile(self.model.qpos0, (mask.sum(), 1))
        state = self.task.sample_initial_state(self.rng, qpos0, self.model.nv)
        self.sim.qpos[mask], self.sim.qvel[mask] = state
        self.sim.forward(mask)

    def _get_observations(self) -> Array:
        return np.concatenate(self.task.get_observation(self.sim), axis=1, dtype=np.float32)


def load_model(xml_file: str) -> mujoco.MjModel:
    """Compile Gymnasium's model `xml_file`, without MuJoCo's warning about `settotalmass`."""
    path = files("gymnasium") / "envs" / "mujoco" / "assets" / xml_file
    spec = mujoco.MjSpec.from_file(str(path))
    total_mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    model = spec.compile()
    if total_mass > 0:
        mujoco.mj_setTotalmass(model, total_mass)
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model
