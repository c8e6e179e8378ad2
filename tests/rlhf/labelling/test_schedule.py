from hypothesis import given
from hypothesis import strategies as st

from rlhf.labelling.schedule import LabelSchedule


def test_label_schedule_matches_papers_atari_schedule():
    schedule = LabelSchedule(500, 5500, end_step=50_000_000, decay_steps=5e6)
    counts = map(schedule.count_due_labels, [0, 5_000_000, 50_000_000])
    assert list(counts) == [500, 1945, 5500]


@given(st.integers(-10, 2000), st.integers(0, 500))
def test_label_schedule_is_monotonic_and_bounded(step, increment):
    count_labels = LabelSchedule(10, 77, end_step=1000, decay_steps=100).count_due_labels
    assert 10 <= count_labels(step) <= count_labels(step + increment) <= 77
