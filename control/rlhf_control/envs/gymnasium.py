"""The user's own Gymnasium environment."""

import math
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlhf_control.envs.base import (
    Array,
    EnvSpec,
    GroundTruth,
    RenderError,
    StepResult,
    VectorEnvOptions,
)
from rlhf_control.envs.factory import Env, EnvDefinition, make_env
from rlhf_control.envs.spaces import SpaceAdapter
from rlhf_data import InputError

PROBE_STEPS, MAX_FRAME_SIDE = 100, 400


class GymnasiumEnv:
    """A `VectorEnv` that steps copies of `definition` sequentially.

    Args:
        definition: The environment to create.
        options: The number of copies, their seed and how many are rendered.
        indices: The subset of the copies to create. By default, all of them.
    """

    def __init__(
        self, definition: EnvDefinition, options: VectorEnvOptions, indices: range | None = None
    ) -> None:
        self.indices = indices or range(options.num_envs)
        self.envs = [
            make_env(definition, is_rendered=index < options.num_rendered_envs)
            for index in self.indices
        ]
        env = self.envs[0]
        self.adapter = SpaceAdapter(
            env.observation_space, env.action_space, definition.flatten_nested_images
        )
        self.spec, self.options = self.adapter.spec, options
        self.fps = float(env.metadata.get("render_fps", 20))
        self.horizon = (env.spec and env.spec.max_episode_steps) or definition.horizon
        self.elapsed_steps = np.zeros(len(self.envs), int)

    def reset(self) -> Array:
        seeds = [self.options.seed + index for index in self.indices]
        observations = np.stack([self._reset_env(index, seed) for index, seed in enumerate(seeds)])
        if self.options.stagger_episodes:
            self.elapsed_steps[:] = np.array(self.indices) * self.horizon // self.options.num_envs
        self.is_full_episode = self.elapsed_steps == 0
        """False for a shortened episode, which contributes to no episode metric."""
        return observations

    def step(self, actions: Array) -> tuple[StepResult, GroundTruth]:
        results = map(self._step_env, self.envs, actions, strict=True)
        *columns, infos = zip(*results, strict=True)
        next_observations, rewards, terminated, truncated = map(np.array, columns)
        self.frames = [_render_frame(env) for env in self.envs[: self.options.num_rendered_envs]]
        self.elapsed_steps += 1
        truncated = (truncated | (self.elapsed_steps >= self.horizon)) & ~terminated
        episode_ended = terminated | truncated
        observations = next_observations.copy()
        for index in np.flatnonzero(episode_ended).tolist():
            observations[index] = self._reset_env(index, seed=None)
        metrics = {"true_return": rewards * self.is_full_episode}
        ground_truth = GroundTruth(rewards, metrics, episode_ended & self.is_full_episode, infos)
        self.is_full_episode |= episode_ended
        return StepResult(observations, next_observations, terminated, truncated), ground_truth

    def get_render_states(self) -> Array:
        return np.stack(self.frames)

    def render_frames(self, render_states: Array, for_labelling: bool) -> Array:
        scale = max(1, MAX_FRAME_SIDE // max(render_states.shape[1:3]))
        return render_states.repeat(scale, axis=1).repeat(scale, axis=2)

    def decode_steps(self, observations: Array, actions: Array) -> tuple[Any, Array]:
        native_actions = np.stack(list(map(self.adapter.actions.decode_action, actions)))
        return self.adapter.decode_observations(observations), native_actions

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _reset_env(self, index: int, seed: int | None) -> Array:
        self.elapsed_steps[index] = 0
        result = self.envs[index].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError("reset() must return (observation, info)")
        return self.adapter.encode_observation(result[0])

    def _step_env(self, env: Env, action: Array) -> tuple[Any, ...]:
        result: tuple[Any, ...] = env.step(self.adapter.actions.decode_action(action))
        if len(result) != 5:
            raise InputError(
                "step() must return (observation, reward, terminated, truncated, info)"
            )
        observation, reward, terminated, truncated, info = result
        reward = math.nan if reward is None else np.asarray(reward, float).item()
        observation = self.adapter.encode_observation(observation)
        info = {  # Copied, because the environment may reuse the dictionary or its arrays.
            key: value.copy() if isinstance(value, np.ndarray) else value
            for key, value in (info or {}).items()
        }
        return observation, reward, bool(terminated), bool(truncated), info


def _render_frame(env: Env) -> Array:
    try:
        frame = np.asarray(env.render())
    except Exception as error:  # Rendering is optional, whatever the cause of its failure.
        raise RenderError(f"render() raised {error!r:.200}") from error
    if frame.ndim != 3 or frame.shape[2] < 3:
        raise RenderError('render() returned no RGB array: it needs render_mode="rgb_array"')
    stride = math.ceil(max(frame.shape) / MAX_FRAME_SIDE)
    return frame[::stride, ::stride, :3].astype(np.uint8)


@dataclass(frozen=True)
class EnvProbeResult:
    spec: EnvSpec
    has_reward: bool
    min_time_limit: int
    """The length of the shortest truncated episode."""


def probe_env(env: GymnasiumEnv) -> EnvProbeResult:
    """Take random steps in a single `env` and close it, so that errors precede training."""
    with closing(env):
        env.reset()
        rng, min_time_limit, has_reward = np.random.default_rng(0), env.horizon, True
        for _ in range(PROBE_STEPS):
            episode_length = int(env.elapsed_steps[0]) + 1
            result, ground_truth = env.step(env.spec.sample_actions(1, rng))
            if result.truncated[0]:
                min_time_limit = min(min_time_limit, episode_length)
            has_reward &= bool(np.isfinite(ground_truth.rewards[0]))
    return EnvProbeResult(env.spec, has_reward, min_time_limit)
