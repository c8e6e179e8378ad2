"""Encoding videos that every browser plays."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import imageio_ffmpeg

from rlhf_control.envs.base import Array, VectorEnv
from rlhf_data.files import atomic_write

RENDER_BATCH_SIZE = 32
OUTPUT_OPTIONS = (
    "-vf scale=ceil(iw/2)*2:ceil(ih/2)*2 -vcodec libx264 -pix_fmt yuv420p -crf 20 "
    "-preset veryfast -movflags +faststart"
)
"""Browsers need H.264 in yuv420p, even dimensions, and the index at the start of the file."""


def record_video(
    path: Path, env: VectorEnv, render_states: Array, for_labelling: bool = False
) -> None:
    """Have `env` render one frame per element of `render_states`, and write them to `path`.

    With `for_labelling`, the score is masked.
    """
    write_video(path, iter_frames(env, render_states, for_labelling), env.fps)


def iter_frames(
    env: VectorEnv, render_states: Array, for_labelling: bool = False
) -> Iterator[Array]:
    """Yield the frames that `record_video` writes, rendering one batch at a time."""
    for start in range(0, len(render_states), RENDER_BATCH_SIZE):
        yield from env.render_frames(
            render_states[start : start + RENDER_BATCH_SIZE], for_labelling
        )


def write_video(path: Path, frames: Iterable[Array], fps: float) -> None:
    """Encode uint8 RGB `frames`, each [height, width, 3], as the MP4 file `path` at `fps`.

    Raises:
        OSError: If ffmpeg fails. `path` is then unchanged.
    """
    # imageio-ffmpeg's own writer ignores ffmpeg's exit status, so ffmpeg is run directly.
    remaining_frames = iter(frames)
    first_frame = next(remaining_frames)
    height, width, _ = first_frame.shape
    options = f"-v error -xerror -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps:.2f} -i -"
    with atomic_write(path) as temporary_path, TemporaryFile() as log:
        arguments = [*options.split(), *OUTPUT_OPTIONS.split(), f"file:{temporary_path}"]
        # In its own session, ffmpeg does not receive the Ctrl-C that requests a checkpoint.
        process = subprocess.Popen(
            [imageio_ffmpeg.get_ffmpeg_exe(), *arguments],
            stdin=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin:  # The exit status reports the cause.
                for frame in chain([first_frame], remaining_frames):
                    process.stdin.write(frame.tobytes())
        finally:
            exit_status = process.wait()
        if exit_status:
            log.seek(0)
            message = log.read().decode(errors="replace").strip()[-300:]
            raise OSError(f"cannot write {path}: ffmpeg exited with status {exit_status} {message}")
