"""Evaluating a policy, at the end of a run and through `rlhf evaluate`."""

import shutil
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import torch
import toys

from rlhf.cli import evaluate
from rlhf.runs.files import read_json, read_json_lines
from rlhf_control import LearnedRewardWrapper, load_policy, run_evaluation, train
from rlhf_control.evaluation import compute_metric_means, evaluate_policy, finalize_episodes
from rlhf_control.reward_chart import CHART_HEIGHT, add_reward_chart
from rlhf_control.run_evaluation import RunEvaluator, compute_correlation, summarize_episodes
from rlhf_data import InputError

ARCHIVE_PATH = Path(__file__).parents[1] / "compatibility" / "0.5.0.zip"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("create_info", "expected"),
    [
        (lambda index, step: {"is_success": index == 0 and step == 20}, [1, 0]),
        (lambda index, step: {"is_success": np.float32(step == 3)}, [0, 0]),
        (lambda index, step: {"success": np.array([index == 1 and step == 3])}, [0, 1]),
        (lambda index, step: {"success": 1} if index == 1 and step == 3 else {}, [0, 1]),
        (lambda index, step: {"success": "no", "is_success": None}, [None, None]),
    ],
)
def test_evaluate_policy_reads_success(create_toy_env, create_learner, create_info, expected):
    env = create_toy_env("Target", num_envs=2)
    for index, toy in enumerate(env.envs):
        toy.step = lambda action, index=index, toy=toy: (
            *toys.Target.step(toy, action)[:4],
            create_info(index, toy.step_count),
        )
    result = evaluate_policy(create_learner(env)[0].policy, env)
    assert [episode.get("success_rate") for episode in result.episodes] == expected


def test_evaluate_policy_keeps_rewards_of_first_episodes(create_toy_env, create_learner):
    env = create_toy_env("SurvivalBonus")
    result = evaluate_policy(create_learner(env)[0].policy, env)
    lengths = list(map(len, result.step_rewards))
    assert lengths == [episode["true_return"] for episode in result.episodes]
    assert len(set(lengths)) > 1


@pytest.mark.parametrize(
    ("value", "has_reward", "is_scripted", "expected"),
    [(0, True, True, 0), (0, True, False, None), (2, True, False, 2), (np.nan, False, False, None)],
)
def test_finalize_episodes_clears_meaningless_return(value, has_reward, is_scripted, expected):
    episodes = [{"true_return": value}, {"true_return": value, "success_rate": 1}]
    means = compute_metric_means(finalize_episodes(episodes, has_reward, is_scripted))
    assert means == {"true_return": expected, "success_rate": 0.5}


def test_summarize_episodes_gives_spread():
    summary = summarize_episodes([{"true_return": value} for value in (1, 2, 6)])
    actual = [summary[f"true_return{suffix}"] for suffix in ("", "_std", "_min", "_median", "_max")]
    assert actual == pytest.approx([3, 7**0.5, 1, 2, 6])
    assert summarize_episodes([{"true_return": 1}])["true_return_std"] is None


def test_compute_correlation_is_none_if_undefined():
    assert compute_correlation(np.array([[1, 1], [2, 3], [3, 2]])) == pytest.approx(0.5)
    assert compute_correlation(np.array([[1, 0.1], [2, 0.1], [3, 0.1]])) is None
    assert compute_correlation(np.array([[1, 1], [2, 3]])) is None


@pytest.mark.parametrize("rewards", [[0, 1, 2, -300], [5], [0, 0]])
def test_add_reward_chart_keeps_frame_and_moves_cursor(rewards):
    frame = np.random.default_rng(0).integers(256, size=(9, 300, 3), dtype=np.uint8)
    frames = np.stack(list(add_reward_chart([frame] * len(rewards), np.array(rewards, float))))
    assert frames.shape == (len(rewards), 9 + CHART_HEIGHT, 300, 3)
    assert (frames[:, :9] == frame).all()
    assert (np.diff(frames[:, -1, :, 0].argmax(1)) > 0).all()


@pytest.mark.slow
def test_evaluate_reproduces_run_evaluation_and_changes_no_file(create_toy_config, monkeypatch):
    config = create_toy_config("RenderedTarget", steps=1000, labels=20)
    expected = train(config)
    files = read_files(config.out)
    evaluate.main(evaluate.Arguments(config.out))
    directory = config.out / "evaluations" / "1"
    summary = read_json(directory / "summary.json")
    assert summary["true_return"] == pytest.approx(expected["true_return"])
    assert summary["reward_correlation"] > 0.7 and summary["return_correlation"] > 0.7
    assert len(list(imageio_ffmpeg.read_frames(directory / "video.mp4"))[1:]) == 20
    monkeypatch.setattr(run_evaluation, "MAX_PARALLEL_EPISODES", 2)
    evaluate.main(evaluate.Arguments(config.out, episodes=5))
    episodes = read_json_lines(directory.with_name("2") / "evaluation.jsonl")
    assert len({episode["true_return"] for episode in episodes}) == 5
    assert files.items() < read_files(config.out).items()
    with pytest.raises(InputError, match="choose another --out"):
        evaluate.main(evaluate.Arguments(config.out, out=config.out))


@pytest.mark.slow
def test_evaluate_films_wrapper_reward_of_0_5_0_run(tmp_path, monkeypatch):

    shutil.unpack_archive(ARCHIVE_PATH, tmp_path)
    run, charts = tmp_path / "runs" / "finished-control", []

    def record_chart(frames, rewards):
        charts.append(rewards)
        return add_reward_chart(frames, rewards)

    monkeypatch.setattr(run_evaluation, "add_reward_chart", record_chart)
    monkeypatch.setattr(run_evaluation, "derive_seed", lambda *keys: 7)
    evaluator = RunEvaluator(run)
    summary = evaluator.evaluate(tmp_path / "result", episode_count=1, seed=0)
    env = LearnedRewardWrapper(gymnasium.make("CartPole-v1"), run, evaluator.policy.config.gamma)
    policy, observation = load_policy(run, env), env.reset(seed=7)[0]
    torch.manual_seed(7)
    expected, terminated = [], False
    while not terminated:
        observation, reward, terminated, _, _ = env.step(policy(observation))
        expected.append(reward)
    assert charts[0].tolist() == pytest.approx(expected, rel=1e-4, abs=1e-4)
    assert summary["true_return"] == len(expected) and summary["reward_correlation"] is None
