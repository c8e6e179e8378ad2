from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlhf_control.envs.base import EnvSpec
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.novelty import compute_pixel_novelty, compute_vector_novelty
from rlhf_control.queries.selection import QuerySelector

SPEC = EnvSpec(2, is_discrete=True, image_shapes=((1, 6, 6),))
STEP_COUNT, NUM_ENVS, CLIP_STEPS = 200, 4, 5
EVENT_STEP, EVENT_ENV = 100, 2


@pytest.fixture
def buffer():
    """One pixel always blinks, and another lights once. The members disagree in environment 0."""
    frames = np.zeros((STEP_COUNT, NUM_ENVS, 36), np.uint8)
    frames[::2, :, 0] = frames[EVENT_STEP, EVENT_ENV, 35] = 255
    flags = np.zeros((STEP_COUNT, NUM_ENVS), bool)
    rewards = np.zeros((STEP_COUNT, NUM_ENVS, 2), np.float32)
    rewards[:, 0] = 1, -1
    return TrajectoryBuffer(frames, flags, flags, flags, rewards, 0 * rewards, *[flags] * 3)


@pytest.fixture
def select_queries(create_hyperparameters):
    def select_from(buffer, count, *tune):
        tune = f"queries.clip_steps={CLIP_STEPS}", *tune
        config = create_hyperparameters("atari", "a2c", *tune).queries
        selector = QuerySelector(config, SPEC, np.random.default_rng(0))
        return selector.select_queries(buffer, selector.find_clip_starts(buffer), count, True)

    return select_from


@given(
    st.integers(0, 2**32 - 1), st.sampled_from([(1, 1, 0), (3, 1, 2), (4, 4, 0)]), st.integers(1, 6)
)
def test_pixel_novelty_matches_line_counts(seed, layout, step_count):
    channels, frame_stack, vector_size = layout
    spec = EnvSpec(2, True, vector_size, ((channels, 3, 5),), frame_stack)
    frames = np.random.default_rng(seed).random((step_count, 2, spec.frame_size)) < 0.05
    changed_lines = {}
    for step, env, pixel in np.argwhere(frames[1:] != frames[:-1]):
        if pixel < spec.frame_size - vector_size:
            lines = ("row", pixel // 5 % 3), ("column", pixel % 5)
            changed_lines.setdefault((step + 1, env), set()).update(lines)
    expected = np.zeros((step_count, 2))
    for index, lines in changed_lines.items():
        counts = (sum(line in other for other in changed_lines.values()) for line in lines)
        expected[index] = 1 / min(counts)
    assert compute_pixel_novelty(frames, spec) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fraction", "low", "high"), [(0, 0, 0.03), (0.5, 0.3, 0.5), (1, 0.6, 0.9)]
)
def test_selector_finds_novel_event_without_disagreement(
    buffer, select_queries, fraction, low, high
):
    """Six clips show the event, each with novelty 1/2. The other 778 have 1/796."""
    queries = select_queries(buffer, 200, f"queries.rare_share={fraction}")
    offsets, envs = EVENT_STEP + 1 - queries[:, 0, 0], queries[:, 0, 1]
    shows_event = (envs == EVENT_ENV) & (offsets >= 0) & (offsets <= CLIP_STEPS)
    assert queries.shape == (200, 2, 2)
    assert low <= shows_event.mean() <= high
    assert ((queries[..., 1] == 0).sum(axis=1) == 1).all()


def test_selector_ignores_member_offsets_in_terminated_clips(buffer, select_queries):
    """A constant that is added to all of a member's rewards changes none of its preferences."""
    terminated = buffer.terminated.copy()
    terminated[::3, 3] = True
    buffer = replace(buffer, terminated=terminated)
    offsets = np.float32([64, -64])
    shifted = replace(
        buffer,
        raw_rewards=buffer.raw_rewards + offsets,
        raw_terminal_rewards=buffer.raw_terminal_rewards + offsets,
    )
    np.testing.assert_array_equal(select_queries(shifted, 50), select_queries(buffer, 50))


def test_selector_finds_disagreement_in_rankings(buffer, select_queries):
    """Disagreement is highest when 2 of 4 clips are from environment 0: in 4 of the 6 pairs."""
    queries = select_queries(buffer, 20, "queries.size=4", "queries.rare_share=0")
    assert queries.shape == (20, 4, 2)
    assert ((queries[..., 1] == 0).sum(axis=1) == 2).all()


def test_vector_novelty_is_standardized_distance_to_neighbors():
    """The 10 outliers are 10 / 3 deviations from the rest, who are 2 of their 12 neighbors."""
    observations = torch.zeros(10, 10, 2)
    observations[0, :, 0] = 500
    novelty = compute_vector_novelty(observations)
    assert novelty[0].tolist() == pytest.approx([2 / 12 * 10 / 3] * 10, abs=0.01)
    assert novelty[1:].max() < 0.01
