"""Atari games on ale-py's vector environment, with the score and episode boundaries masked.

The policy observes one continuous stream: the frame stack continues across a lost life or a new
game, and neither is signalled. Only the true reward reflects them, as a penalty.
"""

import math

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from rlhf.runtime.devices import get_cpu_count
from rlhf_control.envs.base import (
    Array,
    EnvSpec,
    GroundTruth,
    Region,
    StepResult,
    VectorEnvOptions,
)

SCREEN_SHAPE = (210, 160)
FRAME_SIDE, FRAME_STACK = 84, 4
LIFE_LOSS_PENALTY = 1.0


class AtariEnv:
    """The `VectorEnv` of one game.

    Args:
        rom_id: ale-py's id of the game.
        masked_regions: The regions of the 210 x 160 screen that are set to zero.
        options: The number of environments, their seed and how many are rendered.
    """

    fps = 15.0
    max_episode_frames = 108_000
    """In emulator frames, of which there are 60 per second."""

    def __init__(
        self, rom_id: str, masked_regions: tuple[Region, ...], options: VectorEnvOptions
    ) -> None:
        self.rom_id, self.masked_regions, self.seed = rom_id, masked_regions, options.seed
        self.life_loss_penalty = 0.0 if rom_id == "pong" else LIFE_LOSS_PENALTY
        self.envs = self._create_emulators(options.num_envs, FRAME_SIDE, FRAME_SIDE, grayscale=True)
        # Emulation is deterministic, so the same seeds and actions reproduce each game in RGB.
        self.render_envs = (
            self._create_emulators(options.num_rendered_envs, *SCREEN_SHAPE, grayscale=False)
            if options.num_rendered_envs
            else None
        )
        self.spec = EnvSpec(
            action_size=len(self.envs.ale.get_action_set()),
            is_discrete=True,
            image_shapes=((FRAME_STACK, FRAME_SIDE, FRAME_SIDE),),
            frame_stack=FRAME_STACK,
            masked_regions=tuple(map(_downscale_region, masked_regions)),
        )
        self._all_false = np.zeros(options.num_envs, bool)

    def reset(self) -> Array:
        frames, info = self.envs.reset(seed=self.seed)
        if self.render_envs:
            self.screens = self.render_envs.reset(seed=self.seed)[0][:, 0]
        self.lives = info["lives"]
        self.observations = np.tile(self._flatten_frames(frames), FRAME_STACK)
        return self.observations

    def step(self, actions: Array) -> tuple[StepResult, GroundTruth]:
        frames, points, terminated, truncated, info = self.envs.step(actions)
        if self.render_envs:
            self.screens = self.render_envs.step(actions[: self.render_envs.num_envs])[0][:, 0]
        self.observations = np.concatenate(
            [self.observations[:, self.spec.frame_size :], self._flatten_frames(frames)], axis=1
        )
        episode_ended = terminated | truncated
        life_lost = terminated | (~episode_ended & (info["lives"] < self.lives))
        self.lives = info["lives"]
        rewards = np.sign(points) - self.life_loss_penalty * life_lost
        result = StepResult(self.observations, self.observations, self._all_false, self._all_false)
        return result, GroundTruth(rewards, {"true_return": points}, episode_ended)

    def get_render_states(self) -> Array:
        return np.array(self.screens)

    def render_frames(self, render_states: Array, for_labelling: bool) -> Array:
        frames = render_states.copy()
        for top, bottom, left, right in self.masked_regions if for_labelling else ():
            frames[:, top:bottom, left:right] = 0
        return frames.repeat(2, axis=1).repeat(3, axis=2)

    def decode_steps(self, observations: Array, actions: Array) -> tuple[Array, Array]:
        return observations.reshape(-1, *self.spec.image_shapes[0]), actions

    def close(self) -> None:
        self.envs.close()
        if self.render_envs:
            self.render_envs.close()

    def _create_emulators(
        self, num_envs: int, height: int, width: int, grayscale: bool
    ) -> AtariVectorEnv:
        return AtariVectorEnv(
            self.rom_id,
            num_envs,
            num_threads=min(num_envs, get_cpu_count()),
            autoreset_mode="SameStep",
            img_height=height,
            img_width=width,
            grayscale=grayscale,
            stack_num=1,
            max_num_frames_per_episode=self.max_episode_frames,
            reward_clipping=False,
        )

    def _flatten_frames(self, frames: Array) -> Array:
        return self.spec.mask_frames(frames.reshape(len(frames), -1))


def _downscale_region(region: Region) -> Region:
    """Return the smallest region of the 84 x 84 frame that covers the screen's `region`."""
    top, bottom, left, right = np.multiply(region, FRAME_SIDE) / np.repeat(SCREEN_SHAPE, 2)
    return math.floor(top), math.ceil(bottom), math.floor(left), math.ceil(right)
