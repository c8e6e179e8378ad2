"""Normalization of raw observations."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlhf.reward.ensemble import update_moments
from rlhf.runtime.devices import get_compute_dtype
from rlhf_control.envs.base import EnvSpec

PIXEL_SCALE = 1 / 32
BACKGROUND_FRAME_COUNT = 2048
VECTOR_CLIP = 10.0


class NormalizedObservation(NamedTuple):
    images: list[Tensor]  # [B, channels, height, width] per image
    vector: Tensor  # [B, vector_size]


class ObservationNormalizer(nn.Module):
    """Standardizes the vector by running moments, and subtracts the background from images.

    The background is the mean of the first `BACKGROUND_FRAME_COUNT` frames. Without it, an object
    of a few pixels contributes little to the input, and learning is slower.
    """

    count: Tensor
    background: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, spec: EnvSpec) -> None:
        """Allocate the statistics for the images and the vector of `spec`."""
        super().__init__()
        self.spec = spec
        self.image_sizes = [math.prod(shape) for shape in spec.image_shapes]
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("background", torch.zeros(sum(self.image_sizes)))
        self.register_buffer("mean", torch.zeros(spec.vector_size))
        self.register_buffer("variance", torch.ones(spec.vector_size))

    @property
    def is_frozen(self) -> bool:
        """Whether `update` would no longer change the output."""
        return not self.spec.vector_size and bool(self.count >= BACKGROUND_FRAME_COUNT)

    def update(self, observations: Tensor) -> None:
        """Add raw `observations` [B, O] to the statistics."""
        pixels, vector = observations.split([len(self.background), self.spec.vector_size], dim=1)
        batch_weight = len(observations) / (self.count + len(observations))
        if self.count < BACKGROUND_FRAME_COUNT:
            self.background.lerp_(pixels.mean(0, dtype=torch.float32), batch_weight)
        if self.spec.vector_size:
            update_moments(self.mean, self.variance, vector.float(), batch_weight)
        self.count += len(observations)

    def forward(self, observations: Tensor) -> NormalizedObservation:
        """Normalize raw `observations` [B, O]."""
        *flat_images, vector = observations.split([*self.image_sizes, self.spec.vector_size], dim=1)
        backgrounds = self.background.split(self.image_sizes) if flat_images else ()
        images = [
            _to_image(pixels, shape).sub_(_to_image(background[None], shape)).mul_(PIXEL_SCALE)
            for pixels, background, shape in zip(
                flat_images, backgrounds, self.spec.image_shapes, strict=True
            )
        ]
        standardized = (vector - self.mean) * (self.variance + 1e-8).rsqrt()
        return NormalizedObservation(images, standardized.clamp_(-VECTOR_CLIP, VECTOR_CLIP))


def _to_image(pixels: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Copy `pixels` [B, size] to [B, *shape], in the compute dtype and channels-last layout."""
    interleaved = torch.stack(pixels.unflatten(1, shape).unbind(1), dim=-1)
    return interleaved.to(get_compute_dtype(pixels.device)).permute(0, 3, 1, 2)
