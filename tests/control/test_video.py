import resource

import imageio_ffmpeg
import numpy as np
import pytest

from rlhf_control.video import write_video


def create_frames(count):
    return np.random.default_rng(0).integers(256, size=(count, 63, 65, 3), dtype=np.uint8)


def test_write_video_encodes_for_browsers(tmp_path):
    path = tmp_path / "a: video.mp4"
    write_video(path, create_frames(7), fps=15)
    metadata, *frames = imageio_ffmpeg.read_frames(str(path))
    assert (metadata["codec"], metadata["size"], metadata["fps"]) == ("h264", (66, 64), 15)
    assert metadata["pix_fmt"].startswith("yuv420p") and len(frames) == 7
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.parametrize("frame_count", [5, 300])
def test_write_video_raises_and_keeps_old_file_when_ffmpeg_fails(tmp_path, frame_count):
    path = tmp_path / "video.mp4"
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match="ffmpeg exited"):
            write_video(path, create_frames(frame_count), fps=15)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
