import torch
from hypothesis import given
from hypothesis import strategies as st

from rlhf_control.modules.features import SpatialFlatten, TemporalDifferenceConv2d


def test_spatial_flatten_pools_columns_then_rows():
    feature_maps = torch.tensor([[[[1.0, 5, 2], [4, 0, 3]]]])
    assert SpatialFlatten(row_column_pooling=True)(feature_maps).tolist() == [[4, 5, 3, 5, 4]]


@given(st.integers(2, 4), st.integers(1, 3), st.sampled_from([0, 0.1, 1]))
def test_temporal_difference_conv_scales_mean_frame(frame_stack, channels, static_weight):
    torch.manual_seed(0)
    layer = TemporalDifferenceConv2d(frame_stack * channels, 5, 3, 2, frame_stack, static_weight)
    frames = torch.randn(2, frame_stack, channels, 7, 7)
    scaled = frames - (1 - static_weight) * frames.mean(1, keepdim=True)
    expected = torch.nn.functional.conv2d(scaled.flatten(1, 2), layer.weight, layer.bias, stride=2)
    torch.testing.assert_close(layer(frames.flatten(1, 2)), expected)
