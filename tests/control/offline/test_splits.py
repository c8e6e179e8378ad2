import numpy as np
import pytest

from rlhf_control.clips import Clip
from rlhf_control.offline.splits import hash_steps, identify_steps, split_by_step
from rlhf_data import Answer, InputError, Preference, Query

CLIP_STEPS = 6


def create_answers(states, starts, is_imported):
    """Cut a pair of clips from `states` for each row of `starts`, and identify their steps."""
    answers, contents = [], {}
    for number, row in enumerate(starts.tolist()):
        for start in row:
            frames = states[start : start + CLIP_STEPS, None]
            clip = Clip(frames, np.zeros(CLIP_STEPS), np.ones(CLIP_STEPS, bool))
            contents[str(start)] = hash_steps(clip)
        audit = {"starts": row} if is_imported else {}
        preference = Preference.pair(Query(tuple(map(str, row))), 1, **audit)
        answers.append(Answer(number, number, preference))
    return answers, identify_steps(answers, contents)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("state_count", "step_count", "is_imported"),
    [(10**7, 400, True), (3, 400, True), (10**7, 4000, False)],
)
def test_split_by_step_shares_no_step(seed, state_count, step_count, is_imported):
    rng = np.random.default_rng(seed)
    states = rng.integers(state_count, size=step_count + CLIP_STEPS).astype(np.float32)
    starts = rng.integers(step_count, size=(200, 2))
    training, held_out = split_by_step(*create_answers(states, starts, is_imported), 0.2, seed)
    steps = starts[..., None] + np.arange(CLIP_STEPS)
    assert training == np.flatnonzero(~np.isin(steps, steps[held_out]).any((1, 2))).tolist()
    assert len(held_out) / (len(held_out) + len(training)) == pytest.approx(0.2, abs=0.02)
    assert len(training) > 60


def test_split_by_step_keeps_run_labels_whose_states_recur():
    states = np.random.default_rng(0).integers(3, size=600).astype(np.float32)
    starts = np.arange(0, 600, CLIP_STEPS).reshape(-1, 2)
    training, held_out = split_by_step(*create_answers(states, starts, False), 0.2, seed=0)
    assert (len(training), len(held_out)) == (40, 10)


@pytest.mark.parametrize("starts", [[[0, 10]], [[0, 10], [5, 20]]])
def test_split_by_step_refuses_inseparable_labels(starts):
    with pytest.raises(InputError, match="cannot be split"):
        split_by_step(*create_answers(np.arange(30.0), np.array(starts), True), 0.1, seed=0)
