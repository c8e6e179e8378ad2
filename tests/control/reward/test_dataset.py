import numpy as np
import pytest

from rlhf_control.envs.base import EnvSpec
from rlhf_control.reward.dataset import PreferenceDataset
from rlhf_control.reward.ensemble import RewardEnsemble
from rlhf_data import InputError, Preference, Query, Store


@pytest.fixture
def dataset(tmp_path, create_hyperparameters):
    config = create_hyperparameters("mujoco", "trpo", "reward.window=3", "reward.focus=8").reward
    ensemble = RewardEnsemble(EnvSpec(1, is_discrete=False, vector_size=1), config)
    store = Store.create(tmp_path, {"kind": "clips", "clip_steps": 2})
    store.add([Preference.pair(Query(("a", "b")), 1, rater) for rater in "xxxxyx"])
    return PreferenceDataset(store, ensemble, seed=0, excluded_raters=["y"])


def test_dataset_keeps_most_recent_included_labels(dataset):
    assert [record.answer_id for record in dataset.read_new_answers()] == [3, 4, 6]
    dataset.store.add([Preference.pair(Query(("a", "b")), 0, "x")])
    assert [record.answer_id for record in dataset.read_new_answers()] == [7]
    assert [record.answer_id for record in dataset.records] == [4, 6, 7]


def test_sample_records_prioritizes_by_error(dataset):
    for record, error in zip(dataset.read_new_answers(), [0, 0.5, 1], strict=True):
        record.error = error
    errors = [record.error for record in dataset.sample_records(5000, np.random.default_rng(0))]
    fractions = [errors.count(error) / 5000 for error in (0, 0.5, 1)]
    assert fractions == pytest.approx([1 / 13, 3 / 13, 9 / 13], abs=0.02)


def test_restore_records_refuses_store_without_trained_labels(dataset):
    with pytest.raises(InputError, match="lacks labels"):
        dataset.restore_records(last_answer_id=9)
