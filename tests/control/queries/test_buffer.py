import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlhf_control.clips import Clip
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.store import ClipWriter
from rlhf_data import Store


@given(st.lists(st.sampled_from("....xt"), min_size=1, max_size=30), st.integers(1, 6))
def test_clips_never_cross_reset(events, clip_steps):
    """In `events`, x is a termination and t a truncation."""
    column, steps = np.array(events)[:, None], np.arange(len(events))[:, None]
    buffer = TrajectoryBuffer(steps, steps, column == "x", column == "t", *[steps] * 5)
    expected = []
    for start in range(len(events)):
        text = "".join(events[start : start + clip_steps])
        length = len(text) - len(text.lstrip("."))
        if text[length : length + 1] == "x" or (len(text) == clip_steps <= length + 1):
            expected.append((start, min(length + 1, clip_steps)))
    starts = buffer.find_clip_starts(clip_steps, frame_stack=1)
    clips = [buffer.extract_clip(start, clip_steps, frame_stack=1) for start in starts]
    assert [(clip.frames[0], clip.mask.sum()) for clip in clips] == expected


@pytest.mark.parametrize("start", [3, 25])
def test_clip_video_shows_stored_steps(tmp_path, create_toy_env, collect_buffer, start):
    env = create_toy_env("StepCounter", num_envs=1, num_rendered_envs=1)
    _, buffer = collect_buffer(env, 60)
    store = Store.create(tmp_path, {"kind": "clips"})
    clip_id = ClipWriter(store, env.spec, 25, env).write_clip(buffer, np.array([start, 0]))
    _, *frames = imageio_ffmpeg.read_frames(str(store.clip_path(clip_id, ".mp4")))
    video_steps = [round(np.frombuffer(frame, np.uint8).mean() / 8) for frame in frames]
    expected = [min(start + 1 + step, 30) for step in range(25)]
    assert video_steps == Clip.from_store(store, clip_id).frames[:, -1].tolist() == expected
    assert list(store.load_clip(clip_id)) == ["frames", "actions", "live"]
