"""Clips: the trajectory segments that labellers compare and the reward model trains on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from rlhf_control.envs.base import Array, EnvSpec
from rlhf_data import InputError, Store

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class Clip:
    """H steps. Observations are not normalized, because the running statistics drift."""

    frames: Array  # [frame_stack - 1 + H, frame_size] the newest frame after each action
    actions: Array  # [H, ...]
    mask: Array  # [H] false for the steps that pad a clip after termination

    def write_to_store(self, store: Store) -> str:
        """Add the clip to `store`, and return its id."""
        return store.save_clip({"frames": self.frames, "actions": self.actions, "live": self.mask})

    @classmethod
    def from_store(cls, store: Store, clip_id: str) -> Self:
        """Load the clip that `write_to_store` saved in `store` as `clip_id`."""
        arrays = store.load_clip(clip_id)
        return cls(arrays["frames"], arrays["actions"], arrays["live"])


class ClipBatch(NamedTuple):
    next_observations: Tensor  # [B, H, O]
    actions: Tensor  # [B, H, ...]
    mask: Tensor  # [B, H] false after termination, and beyond the end of a shorter clip
    is_within_clip: Tensor  # [B, H] false only beyond the end of a shorter clip

    def expand_terminal_reward(self, terminal_reward: Tensor) -> Tensor:
        """Expand `terminal_reward` [M] to [B, H, M], with 0 beyond the end of a clip."""
        return self.is_within_clip[..., None] * terminal_reward


def collate_clips(
    clips: Sequence[Clip], spec: EnvSpec, device: torch.device | str = "cpu"
) -> ClipBatch:
    """Stack `clips` on `device`, padded to the longest, and rebuild each step's frame stack.

    Raises `InputError` if a clip's frames or actions do not have the layout `spec`.
    """
    import torch  # Deferred, so that importing and exporting clips does not load it.

    lengths = np.array([len(clip.mask) for clip in clips])
    shape = len(clips), lengths.max()
    frames = np.zeros(
        (shape[0], shape[1] + spec.frame_stack - 1, spec.frame_size), spec.observation_dtype
    )
    if spec.is_discrete:
        actions: Array = np.zeros(shape, np.int64)
    else:
        actions = np.zeros((*shape, spec.action_size), np.float32)
    mask = np.zeros(shape, bool)
    for index, (clip, length) in enumerate(zip(clips, lengths, strict=True)):
        clip_frames = frames[index, : length + spec.frame_stack - 1]
        clip_actions = actions[index, :length]
        if (clip.frames.size, clip.actions.size) != (clip_frames.size, clip_actions.size):
            raise InputError(
                f"a clip has frames {clip.frames.shape} and actions {clip.actions.shape}, but "
                f"this environment needs {clip_frames.shape} and {clip_actions.shape}"
            )
        clip_frames[:] = clip.frames.reshape(clip_frames.shape)
        clip_actions[:] = clip.actions.reshape(clip_actions.shape)
        mask[index, :length] = clip.mask
    arrays = frames, actions, mask, np.arange(shape[1]) < lengths[:, None]
    frame_tensor, *tensors = (torch.from_numpy(array).to(device) for array in arrays)
    observations = frame_tensor.flatten(1).unfold(1, spec.observation_size, spec.frame_size)
    return ClipBatch(observations, *tensors)
