"""Evaluating the saved policy of a finished run, for `rlhf evaluate`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlhf.reward.metrics import compute_mean_interval, summarize_proportion
from rlhf.runs.files import SUMMARY
from rlhf.runtime.console import create_progress_bar
from rlhf.runtime.seeding import derive_seed
from rlhf_control import evaluation, weights
from rlhf_control.config import load_control_config
from rlhf_control.envs.base import Array, StepResult, VectorEnvOptions
from rlhf_control.hyperparameters import load_hyperparameters
from rlhf_control.preflight import find_render_error
from rlhf_control.reward_chart import add_reward_chart
from rlhf_control.trainer import EVALUATION_STREAM
from rlhf_control.video import iter_frames, write_video
from rlhf_data import InputError

MAX_PARALLEL_EPISODES = 32


class RunEvaluator:
    """Loads the policy, the task and any reward model of the control run in `run`."""

    def __init__(self, run: Path) -> None:
        self.config = load_control_config(run)
        if not (run / SUMMARY).exists():  # During an extension, the weights are the earlier ones.
            raise InputError(f"{run} has not finished: complete it with --resume first")
        self.policy, self.task = weights.load_actor_critic(run), self.config.create_task()
        self.reward = None
        if self.config.reward == "learned":
            self.reward = weights.load_reward(run, user_network=self.config.reward_network)
        self.default_episode_count = load_hyperparameters(run, self.task.preset).evaluation_episodes
        with closing(self.task.create_env(VectorEnvOptions(num_envs=1))) as env:
            self.policy.spec.check_compatible(env.spec)

    def evaluate(self, directory: Path, episode_count: int, seed: int) -> dict[str, Any]:
        """Play `episode_count` episodes, write their files to `directory`, and return a summary.

        With the run's own `seed` and episode count, they are the episodes of its own evaluation.
        """
        if render_error := find_render_error(self.task):
            print(f"No video: {render_error}")
        episodes: list[dict[str, Any]] = []
        step_rewards: list[Array] = []
        with create_progress_bar(episode_count, "episodes") as progress_bar:
            for start in range(0, episode_count, MAX_PARALLEL_EPISODES):
                num_envs = min(MAX_PARALLEL_EPISODES, episode_count - start)
                video_path = None if start or render_error else directory / "video.mp4"
                batch_seed = derive_seed(seed, start, EVALUATION_STREAM)
                result = self._play_episodes(num_envs, batch_seed, video_path)
                episodes += result.episodes
                step_rewards += result.step_rewards
                progress_bar.update(num_envs)
        episodes = evaluation.finalize_episodes(
            episodes, self.task.has_reward, self.config.is_scripted
        )
        for episode, rewards in zip(episodes, step_rewards, strict=True):
            episode["episode_steps"] = len(rewards)
            if self.reward:
                episode["learned_return"] = float(rewards[:, 0].sum())
        evaluation.write_episodes(directory, episodes)
        summary = {"episodes": episode_count, "seed": seed} | summarize_episodes(episodes)
        if self.reward and summary["true_return"] is not None:
            returns = [(episode["learned_return"], episode["true_return"]) for episode in episodes]
            summary["reward_correlation"] = compute_correlation(np.concatenate(step_rewards))
            summary["return_correlation"] = compute_correlation(np.array(returns))
        return summary

    def _play_episodes(
        self, num_envs: int, seed: int, video_path: Path | None
    ) -> evaluation.EvaluationResult:
        torch.manual_seed(seed)
        options = VectorEnvOptions(num_envs, seed, num_rendered_envs=int(bool(video_path)))
        with closing(self.task.create_env(options)) as env:
            predict_rewards = self._predict_rewards if self.reward else None
            result = evaluation.evaluate_policy(self.policy, env, bool(video_path), predict_rewards)
            if video_path and result.render_states is not None:
                frames = iter_frames(env, result.render_states)
                if self.reward:
                    learned_rewards = result.step_rewards[0][: len(result.render_states), 0]
                    frames = add_reward_chart(frames, learned_rewards)
                write_video(video_path, frames, env.fps)
        return result

    def _predict_rewards(self, result: StepResult, actions: torch.Tensor) -> Array:
        assert self.reward
        raw_rewards = self.reward.ensemble(torch.from_numpy(result.next_observations), actions)
        terminated, gamma = torch.from_numpy(result.terminated), self.policy.config.gamma
        return self.reward.compute_training_rewards(raw_rewards, terminated, gamma).numpy()


def summarize_episodes(episodes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the mean of each metric of `episodes`, and the spread of each return."""
    summary: dict[str, Any] = {}
    for name, mean in evaluation.compute_metric_means(episodes).items():
        summary[name], values = mean, [episode[name] for episode in episodes]
        if name == evaluation.SUCCESS_RATE:
            summary |= summarize_proportion(name, values)
        elif name.endswith("_return") and mean is not None:
            summary |= {
                f"{name}_interval": compute_mean_interval(values),
                f"{name}_std": float(np.std(values, ddof=1)) if len(values) > 1 else None,
                f"{name}_min": min(values),
                f"{name}_median": float(np.median(values)),
                f"{name}_max": max(values),
            }
    return summary


def compute_correlation(pairs: Array) -> float | None:
    """Return Pearson's correlation of the columns of `pairs` [B, 2], or None if it is undefined.

    Two pairs always have a correlation of 1 or -1, so they give None too.
    """
    if len(pairs) < 3 or not (np.isfinite(pairs).all() and np.ptp(pairs, axis=0).all()):
        return None
    return float(np.corrcoef(pairs.T)[0, 1])
