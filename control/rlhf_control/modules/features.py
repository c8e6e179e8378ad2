"""The feature extractor of every network, and its layers."""

import math

import torch
from torch import Tensor, nn

from rlhf.runtime.devices import autocast
from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.config import NetworkConfig
from rlhf_control.modules.normalizer import NormalizedObservation

ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "silu": nn.SiLU, "tanh": nn.Tanh}


class FeatureExtractor(nn.Module):
    """A convolutional encoder per image, then an MLP over their outputs and the vector.

    Args:
        spec: The layout of observations.
        config: The architecture.
        extra_input_size: The number of values that the caller appends to the vector.
    """

    def __init__(self, spec: EnvSpec, config: NetworkConfig, extra_input_size: int = 0) -> None:
        super().__init__()
        self.image_encoders = nn.ModuleList()
        size = spec.vector_size + extra_input_size
        for shape in spec.image_shapes:
            encoder, encoded_size = _create_image_encoder(shape, spec.frame_stack, config)
            self.image_encoders.append(encoder)
            size += encoded_size
        self.mlp = nn.Sequential()
        for hidden_size in config.hidden_sizes:
            self.mlp.append(init_orthogonal(nn.Linear(size, hidden_size)))
            if config.layer_norm:
                self.mlp.append(nn.LayerNorm(hidden_size))
            self.mlp.append(ACTIVATIONS[config.activation]())
            size = hidden_size
        self.output_size = size

    @property
    def input_layer(self) -> nn.Linear:
        """The first fully connected layer."""
        layer = self.mlp[0]
        assert isinstance(layer, nn.Linear)
        return layer

    def forward(self, inputs: NormalizedObservation) -> Tensor:
        """Return float32 features [B, output_size] of B normalized `inputs`.

        Only convolutional networks use autocast.
        """
        images, vector = inputs
        if not images:
            return self.mlp(vector)
        with autocast(vector.device):
            encoded = [
                encoder(image) for encoder, image in zip(self.image_encoders, images, strict=True)
            ]
            features: Tensor = self.mlp(torch.cat([*encoded, vector.to(encoded[0].dtype)], dim=1))
        return features.float()


class TemporalDifferenceConv2d(nn.Conv2d):
    """A convolution over `frame_stack` frames whose temporal mean is scaled by `static_weight`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        frame_stack: int,
        static_weight: float,
    ) -> None:
        """Pass `in_channels`, `out_channels`, `kernel_size` and `stride` to `nn.Conv2d`.

        `in_channels` counts the channels of all `frame_stack` frames.
        """
        super().__init__(in_channels, out_channels, kernel_size, stride)
        self.frame_stack, self.static_weight = frame_stack, static_weight

    def forward(self, images: Tensor) -> Tensor:
        """Convolve `images` [B, in_channels, height, width], whose channels are in frame order."""
        # Scaling the mean of the weights is equivalent to scaling that of the images, and cheaper.
        frame_weights = self.weight.unflatten(1, (self.frame_stack, -1))
        weight = frame_weights - (1 - self.static_weight) * frame_weights.mean(1, keepdim=True)
        return nn.functional.conv2d(images, weight.flatten(1, 2), self.bias, self.stride)


class SpatialFlatten(nn.Module):
    """Flattens feature maps, to each column's and row's maximum if `row_column_pooling`."""

    def __init__(self, row_column_pooling: bool) -> None:
        super().__init__()
        self.row_column_pooling = row_column_pooling

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Map `feature_maps` [B, C, H, W] to [B, H * W * C], or with pooling [B, (W + H) * C]."""
        features = feature_maps.permute(0, 2, 3, 1)
        if self.row_column_pooling:
            features = torch.cat([features.amax(1), features.amax(2)], dim=1)
        return features.flatten(1)


def init_orthogonal[T: nn.Linear | nn.Conv2d](layer: T, gain: float = math.sqrt(2)) -> T:
    """Give `layer` orthogonal weights scaled by `gain` and a zero bias, and return it."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def _create_image_encoder(
    shape: tuple[int, int, int], frame_stack: int, config: NetworkConfig
) -> tuple[nn.Module, int]:
    """Return the convolutional encoder for an image of `shape`, and its output size."""
    channels, height, width = shape
    encoder = nn.Sequential()
    for out_channels, kernel_size, stride in config.convolutions:
        if kernel_size > min(height, width):  # A small image skips the layers that do not fit.
            continue
        arguments = channels, out_channels, kernel_size, stride
        if not encoder and frame_stack > 1 and config.static_weight < 1:
            layer: nn.Conv2d = TemporalDifferenceConv2d(
                *arguments, frame_stack, config.static_weight
            )
        else:
            layer = nn.Conv2d(*arguments)
        encoder.append(init_orthogonal(layer))
        if config.batch_norm:
            encoder.append(nn.BatchNorm2d(out_channels))
        encoder.append(ACTIVATIONS[config.activation]())
        if config.dropout:
            encoder.append(nn.Dropout(config.dropout))
        channels = out_channels
        height, width = ((side - kernel_size) // stride + 1 for side in (height, width))
    encoder.append(SpatialFlatten(config.row_column_pooling))
    encoder.to(memory_format=torch.channels_last)
    return encoder, channels * (height + width if config.row_column_pooling else height * width)
