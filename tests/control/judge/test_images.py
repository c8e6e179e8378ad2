import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlhf_control.judge.images import decode_png, read_clip_image, select_frame_indices
from rlhf_control.video import write_video
from rlhf_data import InputError


@given(st.integers(1, 200), st.integers(1, 64))
def test_select_frame_indices_is_evenly_spaced_and_ends_at_the_last_frame(length, frame_count):
    indices = select_frame_indices(length, frame_count)
    gaps = np.diff([-1, *indices])
    assert len(indices) == min(length, frame_count) and indices[-1] == length - 1
    assert gaps.min() > 0 and np.ptp(gaps) <= 1


def test_read_clip_image_tiles_frames_in_reading_order_and_keeps_their_aspect_ratio(tmp_path):
    frames = [np.full((16, 32, 3), 10 * step, np.uint8) for step in range(8)]
    write_video(tmp_path / "clip.mp4", frames, 12.5)
    pixels = np.asarray(decode_png(read_clip_image(tmp_path / "clip.mp4", 4, 64)))
    assert pixels.shape == (64, 64, 3)
    assert pixels[16::32, 16::32, 0].ravel() == pytest.approx([10, 30, 50, 70], abs=3)
    assert pixels[2, 16, 0] == 128


def test_read_clip_image_refuses_a_damaged_video(tmp_path):
    (tmp_path / "clip.mp4").write_text("not a video")
    with pytest.raises(InputError, match="is not a readable video"):
        read_clip_image(tmp_path / "clip.mp4", 4, 64)
