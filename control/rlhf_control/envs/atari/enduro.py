"""Keeping pace with other cars in Enduro. The reward and the metric are computed from pixels."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlhf_control.envs.atari.env import FRAME_SIDE, AtariEnv
from rlhf_control.envs.base import Array, GroundTruth, StepResult

ROAD_AHEAD_ROWS, PLAYER_ROWS = slice(38, 54), slice(55, 62)
"""Rows of the 84 x 84 frame."""
CAR_WIDTH = 8


class EnduroKeepPaceEnv(AtariEnv):
    """An episode is the first 30 seconds, because the detector cannot find cars at night.

    A car passes in 5 steps and matching its speed takes 11, so a car that is close ahead is also
    rewarded. Otherwise no small change of the policy would increase the reward.
    """

    max_episode_frames = 1800

    def step(self, actions: Array) -> tuple[StepResult, GroundTruth]:
        result, ground_truth = super().step(actions)
        newest_frames = result.next_observations[:, -self.spec.frame_size :]
        frames = newest_frames.reshape(-1, FRAME_SIDE, FRAME_SIDE)
        is_alongside = detect_car_alongside(frames)
        rewards = np.maximum(is_alongside, 0.7 * compute_proximity_ahead(frames))
        metrics = {
            "true_return": rewards,
            "seconds_beside": is_alongside / self.fps,
            "score": ground_truth.episode_metrics["true_return"],
        }
        return result, replace(ground_truth, rewards=rewards, episode_metrics=metrics)


def detect_car_alongside(frames: Array) -> Array:
    """Return 1 where objects in the player's rows of `frames` span more than one car.

    Shapes: [N, 84, 84] -> [N].
    """
    columns = _detect_objects(frames[:, PLAYER_ROWS], (3, 5)).max(axis=1)
    span = columns.shape[1] - columns[:, ::-1].argmax(axis=1) - columns.argmax(axis=1)
    return np.asarray(columns.any(axis=1) & (span > CAR_WIDTH), np.float32)


def compute_proximity_ahead(frames: Array) -> Array:
    """Return 0 for no car ahead, rising to 1 for the nearest: `frames` [N, 84, 84] -> [N]."""
    rows = _detect_objects(frames[:, ROAD_AHEAD_ROWS], (3, 4)).max(axis=2)
    return np.asarray((rows * np.linspace(0.1, 1, rows.shape[1])).max(axis=1), np.float32)


def _detect_objects(rows: Array, window_shape: tuple[int, int]) -> Array:
    """Return where a whole window differs from the background. The road's edge is too thin."""
    pixels = rows[..., 5:].astype(np.int16)
    is_foreground = abs(pixels - np.median(pixels, axis=2, keepdims=True)) > 8
    windows = sliding_window_view(is_foreground, window_shape, axis=(1, 2))
    return np.asarray(windows.min(axis=(3, 4)))
