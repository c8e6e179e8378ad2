"""The end of a control run: selecting, saving and evaluating its policy."""

import math
from contextlib import closing
from typing import Any

import torch

from rlhf.reward.metrics import summarize_proportion
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_metrics
from rlhf.runtime.seeding import derive_seed
from rlhf_control import weights
from rlhf_control.envs.base import VectorEnvOptions
from rlhf_control.evaluation import (
    SUCCESS_RATE,
    compute_metric_means,
    evaluate_policy,
    finalize_episodes,
    write_episodes,
)
from rlhf_control.reward.source import LearnedReward
from rlhf_control.snapshots import restore_best_snapshot
from rlhf_control.trainer import EVALUATION_STREAM, SNAPSHOT_STREAM, ControlTrainer
from rlhf_control.video import record_video

MAX_SELECTION_FRACTION = 0.5
"""Scoring the snapshots takes at most this fraction of the training steps."""


def export_results(trainer: ControlTrainer, run: RunDirectory) -> dict[str, Any]:
    """Write the weights, curves and evaluation of `trainer` to `run`, and return their metrics."""
    if isinstance(trainer.reward, LearnedReward):
        trainer.reward.load_weights(trainer.state.reward_weights)
    selection = _select_policy(trainer)
    _save_results(trainer, run)
    return _evaluate_final_policy(trainer, run) | _summarize_labels(trainer) | selection


def _select_policy(trainer: ControlTrainer) -> dict[str, int]:
    """Restore a snapshot that is better than the final policy. Return the exported one's step."""
    plan, snapshots, final_step = trainer.plan, trainer.recorder.snapshots, trainer.state.steps
    if not snapshots or (trainer.reward_worker and trainer.reward_worker.dataset.tie_rate == 1):
        return {"policy_step": final_step}
    seed = derive_seed(plan.config.seed, 0, SNAPSHOT_STREAM)
    torch.manual_seed(seed)
    options = VectorEnvOptions(plan.hyperparameters.evaluation_episodes, seed)
    episode_count = options.num_envs * (len(snapshots) + 1)
    max_steps = math.ceil(MAX_SELECTION_FRACTION * final_step / episode_count)
    with closing(plan.task.create_env(options)) as env:
        policy = trainer.algorithm.policy
        step = restore_best_snapshot(policy, snapshots, trainer.reward, env, max_steps)
    if step is None:
        return {"policy_step": final_step}
    print(f"Exporting the policy of step {step}, which the final reward prefers to the last one.")
    return {"policy_step": step}


def _save_results(trainer: ControlTrainer, run: RunDirectory) -> None:
    from rlhf.runs.plots import plot_learning_curves  # Deferred, because it imports matplotlib.

    task_name = trainer.plan.task.name
    weights.save_policy(run.directory, trainer.algorithm.policy, task_name)
    if isinstance(trainer.reward, LearnedReward):
        weights.save_reward(run.directory, trainer.reward, task_name)
    figure = plot_learning_curves({run.directory.name: read_metrics(run.directory)})
    figure.savefig(run.directory / "curve.png")


def _summarize_labels(trainer: ControlTrainer) -> dict[str, Any]:
    """Return the tie rate, and `no_signal` if no label prefers one clip to another."""
    if not trainer.reward_worker:
        return {}
    tie_rate = trainer.reward_worker.dataset.tie_rate
    if tie_rate < 1:
        return {"tie_rate": tie_rate}
    print(
        "Every answer was a tie or a skip, so the reward model learned nothing. If rewards are "
        "sparse, give more --steps, or a --labeller that prefers progress toward the goal."
    )
    return {"tie_rate": tie_rate, "no_signal": True}


def _evaluate_final_policy(trainer: ControlTrainer, run: RunDirectory) -> dict[str, Any]:
    """Write evaluation.jsonl and the first episode's video, and return the mean metrics."""
    plan, seed = trainer.plan, derive_seed(run.config.seed, 0, EVALUATION_STREAM)
    episode_count, can_render = plan.hyperparameters.evaluation_episodes, not plan.render_error
    print(f"Evaluating on {episode_count} new episodes.")
    torch.manual_seed(seed)
    options = VectorEnvOptions(episode_count, seed, num_rendered_envs=int(can_render))
    with closing(plan.task.create_env(options)) as env:
        result = evaluate_policy(trainer.algorithm.policy, env, can_render)
        if result.render_states is None:
            print(f"No video: {plan.render_error}")
        else:
            record_video(run.directory / "video.mp4", env, result.render_states)
    episodes = finalize_episodes(result.episodes, plan.task.has_reward, plan.config.is_scripted)
    write_episodes(run.directory, episodes)
    metrics: dict[str, Any] = compute_metric_means(episodes)
    if SUCCESS_RATE in metrics:
        outcomes = [episode[SUCCESS_RATE] for episode in episodes]
        metrics |= summarize_proportion(SUCCESS_RATE, outcomes)
    return metrics
