import numpy as np
import pytest
import torch

from rlhf_control.clips import Clip, collate_clips
from rlhf_control.envs.base import EnvSpec
from rlhf_control.reward.dataset import PreferenceDataset
from rlhf_control.reward.ensemble import RewardEnsemble
from rlhf_control.reward.source import LearnedReward
from rlhf_control.reward.trainer import RewardTrainer
from rlhf_data import InputError, Preference, Query, Store

SPEC = EnvSpec(1, is_discrete=False, vector_size=2)


def create_clip(rng, length):
    """In float64, as another program may store it. The planted reward is the first feature."""
    return Clip(rng.normal(size=(length, 2)), rng.normal(size=(length, 1)), np.ones(length, bool))


@pytest.mark.slow
@pytest.mark.parametrize("regression", ["false", "true"])
def test_reward_trainer_learns_from_rankings_of_unequal_clips(
    tmp_path, create_hyperparameters, regression
):
    torch.manual_seed(0)
    rng, store = (
        np.random.default_rng(0),
        Store.create(tmp_path, {"kind": "clips", "clip_steps": 4}),
    )
    preferences = []
    for query_size in [2, 3, 4] * 12:
        clips = [create_clip(rng, length) for length in rng.integers(2, 6, query_size)]
        returns = [clip.frames[:, 0].sum() for clip in clips]
        query = Query(tuple(clip.write_to_store(store) for clip in clips))
        preferences.append(Preference.ranking(query, returns, returns=returns))
    store.add(preferences)
    config = create_hyperparameters(
        "custom-vector", "trpo", f"reward.regression={regression}"
    ).reward
    ensemble = RewardEnsemble(SPEC, config)
    trainer = RewardTrainer(ensemble, PreferenceDataset(store, ensemble, 0, ()), rng)
    trainer.register_records(trainer.dataset.read_new_answers(), evaluate=True)
    for _ in range(60):
        trainer.train_step()
    observations = torch.randn(200, 2)
    rewards = ensemble(observations, torch.zeros(200, 1)).detach().mean(-1)
    assert np.corrcoef(rewards, observations[:, 0])[0, 1] > 0.9
    assert trainer.get_metrics()["tie_rate"] == 0


def test_clip_score_is_independent_of_longer_clips_in_batch(create_hyperparameters):
    ensemble = RewardEnsemble(SPEC, create_hyperparameters("custom-vector", "trpo").reward)
    ensemble.terminal_reward.data += 1
    rng, reward = np.random.default_rng(0), LearnedReward(ensemble)
    short, long = create_clip(rng, 2), create_clip(rng, 6)
    batched = reward.score_clips(collate_clips([short, long], SPEC))
    torch.testing.assert_close(batched[:1], reward.score_clips(collate_clips([short], SPEC)))


def test_collate_clips_refuses_other_layout():
    clip = Clip(np.zeros((3, 5)), np.zeros((3, 1)), np.ones(3, bool))
    with pytest.raises(InputError, match=r"frames \(3, 5\).*needs \(3, 2\)"):
        collate_clips([clip], SPEC)
