"""The novelty of each step in a buffer, so that some labels are spent on rare events.

An ensemble does not disagree about an event that has no label, because all members ignore it. Such
an event usually changes pixels that seldom change, such as a ball behind the opponent's paddle.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rlhf_control.envs.base import Array, EnvSpec

NEIGHBOR_COUNT, MAX_REFERENCE_COUNT = 12, 1024


def compute_pixel_novelty(frames: Array, spec: EnvSpec) -> Array:
    """Return each step's novelty in [0, 1]: `frames` [T, N, frame_size] -> [T, N].

    Count how many steps change each row and each column. A step's novelty is the reciprocal of the
    smallest count among the rows and columns that it changes.

    Only the first image of `spec` is read.
    """
    _, height, width = shape = spec.image_shapes[0]
    pixels = frames[..., : math.prod(shape) // spec.frame_stack]
    line_changed = np.zeros((*frames.shape[:2], height + width), bool)
    for step, (previous, current) in enumerate(pairwise(pixels), 1):
        changed = (previous != current).reshape(len(current), -1, height, width)
        line_changed[step] = np.hstack([changed.any((1, 3)), changed.any((1, 2))])
    return np.asarray((line_changed / line_changed.sum((0, 1)).clip(min=1)).max(-1))


def compute_vector_novelty(observations: Tensor) -> Tensor:
    """Return the mean distance of `observations` to their nearest neighbors: [T, N, O] -> [T, N].

    Features are standardized first. Maximizing this spreads the observations out, as the particle
    estimate of state entropy does in APT (Liu and Abbeel 2021).
    """
    points = observations.flatten(0, 1).float()
    points = (points - points.mean(0)) / (points.std(0, correction=0) + 1e-6)
    references = points[torch.randperm(len(points))[:MAX_REFERENCE_COUNT]]
    neighbor_count = min(NEIGHBOR_COUNT, len(references))
    distances = torch.cdist(points, references).topk(neighbor_count, largest=False).values
    return distances.mean(1).view(observations.shape[:2])
