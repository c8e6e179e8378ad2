import ale_py
import numpy as np
import pytest
import torch

from rlhf_control import AtariConfig
from rlhf_control.algorithms.collector import RolloutCollector
from rlhf_control.algorithms.policy import ActorCriticPolicy
from rlhf_control.clips import collate_clips
from rlhf_control.envs.atari import enduro
from rlhf_control.envs.atari.env import AtariEnv
from rlhf_control.envs.atari.games import SCORE_REGIONS, resolve_rom_id
from rlhf_control.envs.base import VectorEnvOptions
from rlhf_data import InputError

SCORE_ADDRESSES = {
    "beam_rider": (9, 10, 11),
    "breakout": (76, 77),
    "pong": (13, 14),
    "qbert": (89, 90, 91),
    "seaquest": (56, 57, 58),
    "space_invaders": (102, 104),
}


def render_with_score(game, digits):
    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", 0)
    emulator.loadROM(ale_py.roms.get_rom_path(game))
    screens, actions, rng = [], emulator.getMinimalActionSet(), np.random.default_rng(0)
    for frame in range(424):
        for address in SCORE_ADDRESSES[game] if frame >= 420 else ():
            emulator.setRAM(address, digits & 0x11 if game == "pong" else digits)
        emulator.act(actions[rng.integers(len(actions))])
        screens.append(emulator.getScreenGrayscale())
    return np.stack(screens[420:])


@pytest.mark.slow
@pytest.mark.parametrize("game", SCORE_ADDRESSES)
def test_score_regions_cover_widest_score(game):
    changed = (render_with_score(game, 0) != render_with_score(game, 0x58)).any(axis=0)
    assert changed.any()
    for top, bottom, left, right in SCORE_REGIONS[game]:
        changed[top:bottom, left:right] = False
    assert not changed.any()


@pytest.mark.slow
def test_atari_env_hides_episode_ends_and_renders_same_game():
    options = VectorEnvOptions(2, seed=3, num_rendered_envs=1)
    env, rng = AtariEnv("breakout", SCORE_REGIONS["breakout"], options), np.random.default_rng(0)
    previous, episode_count, penalty_count, paddle_errors = env.reset(), 0, 0, []
    for _ in range(450):
        result, ground_truth = env.step(rng.integers(4, size=2))
        assert not (result.terminated | result.truncated).any()
        assert (result.observations[:, : -84 * 84] == previous[:, 84 * 84 :]).all()
        assert not result.observations.reshape(-1, 84, 84)[:, :7].any()
        previous = result.observations
        episode_count += ground_truth.episode_ended.sum()
        penalty_count += (ground_truth.rewards < 0).sum()
        rows = previous[0].reshape(4, 84, 84)[-1, 76, 5:79], env.screens[0, 190, 10:150, 0]
        observed_x, rendered_x = (np.flatnonzero(row > 40).mean() / len(row) for row in rows)
        paddle_errors.append(abs(observed_x - rendered_x))
    assert np.quantile(paddle_errors, 0.9) < 0.02  # The ball sometimes crosses the paddle's row.
    assert episode_count and penalty_count >= 5 * episode_count


@pytest.mark.slow
def test_collate_clips_rebuilds_frame_stacks(collect_buffer):
    env = AtariEnv("pong", SCORE_REGIONS["pong"], VectorEnvOptions(2, num_rendered_envs=1))
    rollout, buffer = collect_buffer(env, 40)
    clip = buffer.extract_clip(np.array([9, 1]), 25, frame_stack=4)
    batch = collate_clips([clip], env.spec)
    assert clip.frames.shape == (28, 84 * 84)
    assert torch.equal(batch.next_observations[0], rollout.next_observations[9:34, 1])
    assert torch.equal(batch.actions[0], rollout.actions[9:34, 1])


@pytest.mark.slow
def test_untrained_enduro_policy_passes_cars():
    config = AtariConfig(game="Enduro", out="unused")
    task = config.create_task()
    torch.manual_seed(0)
    env = task.create_env(VectorEnvOptions(4))
    policy = ActorCriticPolicy(env.spec, config.resolve_hyperparameters(task).policy)
    collector = RolloutCollector(env, policy)
    assert sum((collector.collect_rollout(75).true_rewards > 0).sum() for _ in range(20)) >= 2


def test_resolve_rom_id_accepts_spellings_and_suggests_games():
    assert resolve_rom_id("BeamRider") == resolve_rom_id("beam-rider") == "beam_rider"
    with pytest.raises(InputError, match="unknown game 'ponk': try pong"):
        resolve_rom_id("ponk")


@pytest.mark.parametrize("game", ["combat", "joust", "MazeCraze", "warlords"])
def test_resolve_rom_id_refuses_two_player_game(game):
    with pytest.raises(InputError, match="needs two players"):
        resolve_rom_id(game)


@pytest.mark.parametrize(("other_car", "is_alongside"), [(None, 0), ((57, 55), 1), ((45, 55), 0)])
def test_enduro_detectors_locate_other_car(other_car, is_alongside):
    frame = np.full((84, 84), 40, np.uint8)
    for row in range(50, 62):  # The edge of a bend.
        frame[row, 2 * row - 48 : 2 * row - 44] = 200
    for top, left in filter(None, [(57, 30), other_car]):
        frame[top : top + 4, left - 10 : left - 2] = 150
    assert enduro.detect_car_alongside(frame[None]).tolist() == [is_alongside]
    assert (enduro.compute_proximity_ahead(frame[None]) > 0.5).tolist() == [other_car == (45, 55)]
