"""The image of a clip that a judge receives: some frames of its video, in a grid."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import imageio_ffmpeg
from PIL import Image, ImageOps

from rlhf_data import InputError

BACKGROUND_COLOR, GAP_PIXELS = "gray", 2


def read_clip_image(video_path: Path, frame_count: int, image_size: int) -> bytes:
    """Return a PNG file, `image_size` square, of up to `frame_count` frames of `video_path`."""
    try:
        metadata, *frames = imageio_ffmpeg.read_frames(f"file:{video_path}")
    except OSError, RuntimeError:
        frames = []
    if not frames:
        raise InputError(f"{video_path} is not a readable video")
    indices = select_frame_indices(len(frames), frame_count)
    images = [Image.frombytes("RGB", metadata["size"], frames[index]) for index in indices]
    return encode_png(tile_frames(images, image_size))


def select_frame_indices(length: int, frame_count: int) -> list[int]:
    """Split `length` frames into `frame_count` equal parts, and return each part's last index."""
    return sorted(
        {math.ceil(length * part / frame_count) - 1 for part in range(1, frame_count + 1)}
    )


def tile_frames(frames: Sequence[Image.Image], image_size: int) -> Image.Image:
    """Arrange `frames` in rows in a square of `image_size` pixels. Aspect ratios are kept."""
    column_count = math.ceil(math.sqrt(len(frames)))
    stride = (image_size + GAP_PIXELS) // column_count
    cell_size = stride - GAP_PIXELS, stride - GAP_PIXELS
    grid = Image.new("RGB", (image_size, image_size), BACKGROUND_COLOR)
    for index, frame in enumerate(frames):
        row, column = divmod(index, column_count)
        cell = ImageOps.pad(frame, cell_size, color=BACKGROUND_COLOR)
        grid.paste(cell, (column * stride, row * stride))
    return grid


def encode_png(image: Image.Image) -> bytes:
    """Return the content of a PNG file of `image`."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def decode_png(content: bytes) -> Image.Image:
    """Return the image whose PNG file has `content`."""
    return Image.open(io.BytesIO(content))
