"""The online loop: generate, score, update, with held-out evaluations and checkpoints.

A job supplies an `OnlineAlgorithm`, which estimates advantages and applies the update.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Protocol

import torch
from torch import Tensor

from rlhf.lm.config import OnlineConfig
from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.generation.engine import GenerationEngine
from rlhf.lm.generation.responses import GenerationOutput, generate_responses
from rlhf.lm.modeling import fsdp
from rlhf.lm.modeling.policy import CausalLMPolicy, get_response_lengths
from rlhf.lm.rewards import WeightedRewards
from rlhf.lm.training.batching import iter_batches
from rlhf.lm.training.evaluation import compute_mean_kl
from rlhf.lm.training.optimizer import ScheduledOptimizer
from rlhf.lm.training.sample_log import format_samples, save_samples
from rlhf.reward.metrics import compute_mean, compute_mean_interval
from rlhf.runs.directory import RunDirectory
from rlhf.runtime import distributed
from rlhf.runtime.console import create_progress_bar
from rlhf.runtime.seeding import derive_seed

EVALUATION_COUNT, MIN_EVALUATION_INTERVAL, MAX_INTERMEDIATE_PROMPTS = 4, 8, 64
ALGORITHM_KEY, ITERATION_KEY, EVALUATIONS_KEY, UPDATER_KEY = "learner", "done", "looks", "updater"
"""Keys in checkpoints."""


@dataclass(frozen=True)
class Rollout:
    iteration: int
    groups: list[TokenizedGroup]
    scores: Tensor  # [responses] the weighted sum of the rewards
    penalties: Tensor  # [responses] non-zero for a response that should have finished and did not
    sampling_log_probs: Tensor | None = None
    """[tokens], if a copy of the policy sampled them. Their losses then need importance weights."""
    max_importance_weight: float = math.inf


class OnlineAlgorithm(Protocol):
    @property
    def group_size(self) -> int:
        """Responses to sample for each prompt."""

    @property
    def optimizer(self) -> ScheduledOptimizer: ...

    def train_on_rollout(self, rollout: Rollout) -> dict[str, Any]:
        """Update the policy from `rollout`, and return metrics."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the weights and the training state from `state`, a result of `state_dict`."""
        ...


class RewardUpdater(Protocol):
    """Changes the task's rewards between rollouts. Iterations are numbered from 1."""

    @property
    def has_signal(self) -> bool:
        """Whether the present rewards are worth optimizing. If not, rollouts are skipped."""

    def is_update_due(self, iteration: int) -> bool:
        """Return whether `update_rewards` precedes the rollout `iteration`."""

    def update_rewards(self, iteration: int) -> None:
        """Update the rewards for the rollout `iteration`. All earlier rollouts are checkpointed."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the rewards from `state`, a result of `state_dict`."""


@dataclass(frozen=True)
class OnlineTask:
    training: Sequence[TokenizedPrompt]
    held_out: Sequence[TokenizedPrompt]
    rewards: WeightedRewards
    max_new_tokens: int
    held_out_rewards: Mapping[str, WeightedRewards] = field(default_factory=dict)
    """Further scores of held-out responses, which play no part in training."""
    engine: GenerationEngine | None = None
    """What samples. By default the policy itself, in this process."""
    max_importance_weight: float = math.inf


@dataclass(frozen=True)
class OnlineTrainer:
    policy: CausalLMPolicy
    algorithm: OnlineAlgorithm
    task: OnlineTask
    config: OnlineConfig
    run: RunDirectory
    updater: RewardUpdater | None = None

    def train(self) -> dict[str, Any]:
        """Train in place, from the run's checkpoint if it has one, and return held-out results."""
        config, run, task, group_size = self.config, self.run, self.task, self.algorithm.group_size
        run.estimate_checkpoint_time(self.algorithm.optimizer.state_bytes)
        if state := run.load_checkpoint():
            self.algorithm.load_state_dict(state[ALGORITHM_KEY])
            if self.updater:
                self.updater.load_state_dict(state[UPDATER_KEY])
        completed = state[ALGORITHM_KEY][ITERATION_KEY] if state else 0
        self._sync_engine()
        torch.manual_seed(config.seed)
        evaluations = state[EVALUATIONS_KEY] if state else [self._evaluate_policy(task.held_out, 0)]
        total, prompt_count = config.iteration_count, math.ceil(config.episodes / group_size)
        interval = max(MIN_EVALUATION_INTERVAL, total // EVALUATION_COUNT)
        batches = iter_batches(
            task.training, config.batch_size // group_size, prompt_count, config.seed, completed
        )
        episodes = min(completed * config.batch_size, prompt_count * group_size)
        with create_progress_bar(prompt_count * group_size, "episodes", episodes) as progress_bar:
            for iteration, prompts in enumerate(batches, start=completed + 1):
                if self.updater and self.updater.is_update_due(iteration):
                    if iteration > completed + 1:
                        run.save_checkpoint(self._get_state(iteration - 1, evaluations))
                    self.updater.update_rewards(iteration)
                torch.manual_seed(derive_seed(config.seed, iteration))
                episodes += len(prompts) * group_size
                if not self.updater or self.updater.has_signal:
                    rollout, metrics = self.collect_rollout(prompts, iteration)
                    metrics |= self.algorithm.train_on_rollout(rollout)
                    self._sync_engine()
                    run.log(episodes=episodes, **metrics)
                    progress_bar.set_postfix(reward=metrics["reward"], refresh=False)
                progress_bar.update(len(prompts) * group_size)
                if iteration == total or iteration % interval == 0:
                    limit = None if iteration == total else MAX_INTERMEDIATE_PROMPTS
                    evaluations.append(self._evaluate_policy(task.held_out[:limit], episodes))
                    save_samples(run, _list_samples(evaluations))
                if distributed.broadcast_object(run.is_checkpoint_due()):
                    run.start_checkpoint(self._get_state(iteration, evaluations))
        return self._summarize_evaluations(evaluations[0], evaluations[-1])

    def collect_rollout(
        self, prompts: Sequence[TokenizedPrompt], iteration: int
    ) -> tuple[Rollout, dict[str, Any]]:
        """Sample and score a group of responses to each of `prompts`, and return their metrics too.

        `iteration` is the rollout's number, from 1.
        """
        output = self._generate_responses(prompts, self.algorithm.group_size)
        scores = _compute_scores(self.task.rewards, prompts, output)
        penalties = [
            0.0 if response.details.finished else self._get_end_penalty(prompt)
            for prompt, responses in zip(prompts, output.responses, strict=True)
            for response in responses
        ]
        metrics = _compute_means(scores) | {
            "length": fmean(get_response_lengths(output.groups)),
            "ended": output.finished_fraction,
        }
        rollout = Rollout(
            iteration,
            output.groups,
            torch.tensor(scores["reward"]),
            torch.tensor(penalties),
            output.sampling_log_probs,
            self.task.max_importance_weight,
        )
        return rollout, metrics

    def _sync_engine(self) -> None:
        if self.task.engine:
            self.task.engine.sync_weights()

    def _get_state(self, iteration: int, evaluations: list[dict[str, Any]]) -> dict[str, Any]:
        algorithm_state = self.algorithm.state_dict() | {ITERATION_KEY: iteration}
        updater_state = {UPDATER_KEY: self.updater.state_dict()} if self.updater else {}
        return {ALGORITHM_KEY: algorithm_state, EVALUATIONS_KEY: evaluations, **updater_state}

    def _generate_responses(
        self, prompts: Sequence[TokenizedPrompt], count: int
    ) -> GenerationOutput:
        task, temperature = self.task, self.config.temperature
        with fsdp.unshard_parameters(self.policy.model):
            return generate_responses(
                self.policy, prompts, task.max_new_tokens, count, temperature, task.engine
            )

    def _get_end_penalty(self, prompt: TokenizedPrompt) -> float:
        if self.config.missing_end_penalty is not None:
            return self.config.missing_end_penalty
        return float(self.policy.prompt_tokenizer.is_chat(prompt.prompt))

    def _evaluate_policy(self, prompts: Sequence[TokenizedPrompt], episodes: int) -> dict[str, Any]:
        """Sample one response to each held-out prompt, and log the means of their scores."""
        if not prompts:
            return {"episodes": episodes, "samples": []}
        output, kl = self._generate_responses(prompts, 1), 0.0
        if episodes:
            with fsdp.unshard_parameters(self.policy.model):
                kl = compute_mean_kl(self.policy, output.groups, self.config.temperature)
        # An updater changes the rewards' scale, so their evaluations could not be compared.
        scores = {} if self.updater else _compute_scores(self.task.rewards, prompts, output)
        for name, rewards in self.task.held_out_rewards.items():
            scores[name] = _compute_scores(rewards, prompts, output)["reward"]
        metrics = _compute_means(scores) | {"kl": kl, "finished": output.finished_fraction}
        self.run.log(episodes=episodes, **{f"held_out_{name}": x for name, x in metrics.items()})
        return metrics | {
            "episodes": episodes,
            "samples": format_samples(prompts, output.flat_responses, scores),
            "intervals": {
                name: compute_mean_interval([score for score in values if score is not None])
                for name, values in scores.items()
            },
        }

    def _summarize_evaluations(
        self, before: dict[str, Any], after: dict[str, Any]
    ) -> dict[str, Any]:
        summary, intervals = {}, after.get("intervals", {} if self.updater else {"reward": None})
        for name, interval in intervals.items():
            summary[f"{name}_before"], summary[f"{name}_after"] = before.get(name), after.get(name)
            summary[f"{name}_after_interval"] = interval
        return summary | {"kl": after.get("kl"), "finished": after.get("finished")}


def _compute_scores(
    rewards: WeightedRewards, prompts: Sequence[TokenizedPrompt], output: GenerationOutput
) -> dict[str, Sequence[float | None]]:
    """Return the weighted sum as `reward` and, if there are several, each as `reward/NAME`."""
    rows = [x for x, group in zip(prompts, output.groups, strict=True) for _ in group.responses]
    result = rewards.compute_rewards(
        [row.prompt for row in rows],
        output.flat_responses,
        [row.columns for row in rows],
        [token_ids for group in output.groups for token_ids in group.responses],
    )
    by_name = result.by_name if len(result.by_name) > 1 else {}
    return {"reward": result.total, **{f"reward/{name}": x for name, x in by_name.items()}}


def _compute_means(scores: Mapping[str, Sequence[float | None]]) -> dict[str, Any]:
    return {
        name: compute_mean([score for score in values if score is not None])
        for name, values in scores.items()
    }


def _list_samples(evaluations: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"episodes": x["episodes"]} | sample for x in evaluations for sample in x["samples"]]
