"""The worker that collects rollouts and trains the policy.

With several processes, each rank has one, with a slice of the environments. The main process
consults the scheduler and broadcasts each iteration's command.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from torch import Tensor

from rlhf.runtime import distributed
from rlhf.runtime.devices import get_cpu_count, limit_threads
from rlhf_control.algorithms.base import Algorithm
from rlhf_control.algorithms.buffers import Transitions
from rlhf_control.algorithms.collector import RolloutCollector
from rlhf_control.evaluation import EpisodeStatistics
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.novelty import compute_vector_novelty
from rlhf_control.reward.source import RewardSource
from rlhf_control.workers.scheduler import TrainingScheduler


class IterationCommand(NamedTuple):
    should_collect: bool
    should_learn: bool
    is_exploring: bool
    progress: float
    is_reward_worker_idle: bool


class PolicyWorker:
    def __init__(
        self,
        scheduler: TrainingScheduler,
        algorithm: Algorithm[Any, Any],
        collector: RolloutCollector,
        reward: RewardSource,
        keep_infos: bool,
    ) -> None:
        """Connect the worker's components.

        Args:
            scheduler: Decides when to collect and to learn, and holds the shared state.
            algorithm: Owns and updates the policy.
            collector: Steps this rank's environments.
            reward: Supplies the rewards that the policy trains on.
            keep_infos: Whether trajectories keep the `info` dicts, for a labelling function.
        """
        self.keep_infos = keep_infos
        self.scheduler, self.state = scheduler, scheduler.state
        self.algorithm, self.policy = algorithm, algorithm.policy
        self.collector, self.reward = collector, reward
        self.episodes = EpisodeStatistics(len(collector.observations))
        self.update_metrics: dict[str, float] = {}
        self._trained_on_novelty = False

    def step(self) -> bool:
        """Collect one rollout and train on it. Return False if the scheduler forbids it."""
        is_pretraining = self.algorithm.pretrains and self.scheduler.can_pretrain()
        command = IterationCommand(
            self.scheduler.can_collect(),
            self.scheduler.can_learn() or is_pretraining,
            self.state.is_exploring or is_pretraining,
            self.scheduler.get_progress(),
            self.state.last_reward_update_step == self.state.last_query_step,
        )
        distributed.broadcast_object(command)
        return self._run_iteration(command)

    def run_follower_loop(self, on_iteration: Callable[[], object]) -> None:
        """On the other ranks, mirror the main process's steps until it calls `stop_followers`.

        `on_iteration` is called after each of them.
        """
        while command := distributed.broadcast_object(list[Any]()):
            self._run_iteration(IterationCommand(*command))
            on_iteration()

    def stop_followers(self) -> None:
        distributed.broadcast_object([])

    def get_metrics(self) -> dict[str, float]:
        return self.update_metrics | self.episodes.compute_recent_means()

    def state_dict(self) -> dict[str, Any]:
        return self.algorithm.state_dict() | {
            "scales": self.reward.postprocessor.normalizer.state_dict(),
            "postprocessor": self.reward.postprocessor.state_dict(),
            "steps": self.state.steps,
            "trained_on_novelty": self._trained_on_novelty,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the algorithm, the reward statistics and the step count from `state`."""
        self.algorithm.load_state_dict(state)
        self.reward.postprocessor.normalizer.load_state_dict(state["scales"])
        if "postprocessor" in state:  # Optional, because the next update recomputes it.
            self.reward.postprocessor.load_state_dict(state["postprocessor"])
        self.state.steps = state["steps"]
        self._trained_on_novelty = state.get("trained_on_novelty", False)

    def _run_iteration(self, command: IterationCommand) -> bool:
        if not command.should_collect:
            return False
        spec, normalizer = self.policy.spec, self.policy.observation_normalizer
        steps = self.collector.collect_rollout(self.algorithm.config.rollout_steps)
        # Small matrices gain nothing from more threads, which then compete with the simulator's.
        use_all_cpus = command.is_reward_worker_idle and spec.image_shapes
        with limit_threads(get_cpu_count()) if use_all_cpus else nullcontext():
            self.reward.sync_weights(self.state.reward_weights)
            raw_rewards = self.reward.predict_raw_rewards(steps)
            self.algorithm.record_rollout(steps.rollout, raw_rewards)
            if command.should_learn:
                metrics = self._train_algorithm(steps.rollout, raw_rewards, command)
        if not normalizer.is_frozen:
            observations = steps.rollout.observations.flatten(0, 1)
            normalizer.update(distributed.all_gather_tensor(observations))
        for ground_truth in steps.ground_truth:
            self.episodes.record_step(ground_truth)
        buffer = TrajectoryBuffer.from_steps(
            steps, spec, raw_rewards, self.reward.raw_terminal_reward, self.keep_infos
        )
        if command.should_learn:
            self.update_metrics = metrics | {"true_reward": float(buffer.true_rewards.mean())}
        trajectories = (*self.state.trajectories, buffer)
        self.state.trajectories = trajectories[-self.scheduler.buffer_rollouts :]
        self.state.steps += buffer.terminated.size
        return True

    def _train_algorithm(
        self, rollout: Transitions, raw_rewards: Tensor, command: IterationCommand
    ) -> dict[str, float]:
        if self._trained_on_novelty and not command.is_exploring:
            self.algorithm.reset_critic()
        self._trained_on_novelty = command.is_exploring
        logged_reward = distributed.all_gather_tensor(raw_rewards, dim=1).mean().item()
        if replay := self.algorithm.sample_replay():
            rollout, raw_rewards = replay[0], self.reward.relabel_rewards(*replay)
        if command.is_exploring:
            return self._train_on_novelty(rollout, command.progress)
        metrics = self._train_on_reward(rollout, raw_rewards, command.progress)
        return metrics | {"reward": logged_reward}

    def _train_on_novelty(self, rollout: Transitions, progress: float) -> dict[str, float]:
        novelty = compute_vector_novelty(rollout.next_observations)
        rewards = (novelty - novelty.mean()) / (novelty.std(correction=0) + 1e-8)
        return self.algorithm.train_on_rollout(rollout, rewards, progress)

    def _train_on_reward(
        self, rollout: Transitions, raw_rewards: Tensor, progress: float
    ) -> dict[str, float]:
        postprocessor = self.reward.postprocessor
        postprocessor.update_statistics(distributed.all_gather_tensor(raw_rewards, dim=1))
        postprocessor.has_terminated |= bool(distributed.all_reduce_sum(rollout.terminated.sum()))
        rewards = self.reward.compute_training_rewards(
            raw_rewards, rollout.terminated, self.algorithm.config.gamma
        )
        return self.algorithm.train_on_rollout(rollout, rewards, progress)
