"""The recent trajectories that clips are cut from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rlhf.runtime import distributed
from rlhf_control.algorithms.collector import CollectedSteps
from rlhf_control.clips import Clip
from rlhf_control.envs.base import Array, EnvSpec


class ClipIndices(NamedTuple):
    """The buffer indices of each step of some clips. Padding repeats the terminating step."""

    steps: Array  # [..., H]
    envs: Array  # [..., 1]
    mask: Array  # [..., H] false for the steps that pad a clip after termination

    def gather_column(self, column: Array) -> Array:
        """Index a buffer `column`: [T, N, *shape] -> [..., H, *shape]."""
        return column[self.steps, self.envs]


@dataclass(frozen=True)
class TrajectoryBuffer:
    """T consecutive steps of N environments. A clip's start is a (step, environment) index."""

    frames: Array  # [T, N, frame_size] the newest frame after each action
    actions: Array  # [T, N, ...]
    terminated: Array  # [T, N]
    truncated: Array  # [T, N]
    raw_rewards: Array  # [T, N, M] as predicted when the step was collected
    raw_terminal_rewards: Array  # [T, N, M] likewise
    true_rewards: Array  # [T, N] for scripted labellers only
    render_states: Array  # [T, num_rendered_envs, ...]
    infos: Array  # [T, N of this rank] for a labelling function, and otherwise [T, 0]

    @classmethod
    def from_steps(
        cls,
        steps: CollectedSteps,
        spec: EnvSpec,
        raw_rewards: Tensor,
        raw_terminal_reward: Tensor,
        keep_infos: bool = False,
    ) -> Self:
        """Gather the steps of all ranks. Only rank 0, whose environments come first, renders.

        Args:
            steps: This rank's rollout.
            spec: Gives the size of the newest frame of an observation.
            raw_rewards: Each member's prediction: [T, N, M].
            raw_terminal_reward: Each member's reward for a step after termination: [M].
            keep_infos: Whether to keep this rank's `info` dicts, for a labelling function.
        """
        rollout = steps.rollout
        columns = (
            rollout.next_observations[..., -spec.frame_size :].contiguous(),
            rollout.actions,
            rollout.terminated,
            rollout.truncated,
            raw_rewards,
            raw_terminal_reward.expand_as(raw_rewards).clone(),
            torch.from_numpy(steps.true_rewards),
        )
        arrays = [distributed.all_gather_tensor(column, dim=1).cpu().numpy() for column in columns]
        infos = steps.infos if keep_infos else np.empty((len(raw_rewards), 0))
        return cls(*[*arrays, steps.render_states, infos])

    @classmethod
    def from_buffers(cls, buffers: Sequence[Self]) -> Self:
        """Concatenate consecutive `buffers` along the time axis."""
        columns = zip(*(vars(buffer).values() for buffer in buffers), strict=True)
        return cls(*map(np.concatenate, columns))

    def find_clip_starts(self, clip_steps: int, frame_stack: int) -> Array:
        """Return every start [count, 2] whose clip has `clip_steps` steps or ends by termination.

        The first `frame_stack - 1` steps are excluded, because their earlier frames are missing.
        """
        length = len(self.frames)
        steps = np.arange(length)[:, None]
        end_steps = np.where(self.terminated | self.truncated, steps, length - 1)
        episode_ends = np.minimum.accumulate(end_steps[::-1])[::-1]
        is_complete = episode_ends - steps + 1 >= clip_steps
        is_valid = is_complete | np.take_along_axis(self.terminated, episode_ends, axis=0)
        is_valid[: frame_stack - 1] = False
        return np.argwhere(is_valid)

    def select_recorded_starts(self, starts: Array) -> Array:
        """Keep the `starts` [count, 2] of environments whose render states or infos are here."""
        num_envs = self.render_states.shape[1] or self.infos.shape[1] or self.frames.shape[1]
        return starts[starts[:, 1] < num_envs]

    def get_clip_indices(self, starts: Array, clip_steps: int) -> ClipIndices:
        """Return the indices of the clips of `clip_steps` steps that begin at `starts` [..., 2]."""
        first_steps, envs = starts[..., :1], starts[..., 1:]
        steps = np.minimum(first_steps + np.arange(clip_steps), len(self.frames) - 1)
        terminated = self.terminated[steps, envs]
        mask = terminated.cumsum(-1) == terminated
        last_steps = first_steps + mask.sum(-1, keepdims=True) - 1
        return ClipIndices(np.minimum(steps, last_steps), envs, mask)

    def extract_clip(self, start: Array, clip_steps: int, frame_stack: int) -> Clip:
        """Return the clip of `clip_steps` steps that begins at `start` [2].

        It includes the `frame_stack - 1` frames before its first step.
        """
        indices = self.get_clip_indices(start, clip_steps)
        stack_steps = np.arange(indices.steps[0] - frame_stack + 1, indices.steps[0])
        frames = self.frames[np.concatenate([stack_steps, indices.steps]), indices.envs]
        return Clip(frames, indices.gather_column(self.actions), indices.mask)
