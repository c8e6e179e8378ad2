"""Assembling the workers of one run, and saving and restoring their state."""

import math
from typing import Any

import numpy as np
import torch

from rlhf.runtime import distributed
from rlhf.runtime.seeding import derive_seed
from rlhf_control.algorithms.collector import RolloutCollector
from rlhf_control.algorithms.registry import create_algorithm
from rlhf_control.envs.base import VectorEnv, VectorEnvOptions
from rlhf_control.extension import ExtensionStart, shift_schedule
from rlhf_control.initial_reward import load_initial_reward
from rlhf_control.modules.state_dict import export_state_dict, import_state_dict
from rlhf_control.plan import RunPlan
from rlhf_control.queries.registry import get_labeller_type
from rlhf_control.queries.selection import QuerySelector
from rlhf_control.queries.store import ClipWriter, LabelCounter
from rlhf_control.queries.user_selector import UserQuerySelector
from rlhf_control.reward.dataset import PreferenceDataset
from rlhf_control.reward.ensemble import RewardEnsemble
from rlhf_control.reward.source import GroundTruthReward, LearnedReward, RewardSource
from rlhf_control.reward.trainer import RewardTrainer
from rlhf_control.snapshots import SnapshotRecorder
from rlhf_control.weights import load_actor_critic, load_reward
from rlhf_control.workers.interactive import InteractiveQueryWorker
from rlhf_control.workers.policy import PolicyWorker
from rlhf_control.workers.pool import Worker
from rlhf_control.workers.queries import ScheduledQueryWorker
from rlhf_control.workers.reward import RewardWorker
from rlhf_control.workers.scheduler import InteractiveScheduler, TrainingScheduler
from rlhf_control.workers.shared_state import SharedState
from rlhf_data import Store

TRAINING_STREAM, EVALUATION_STREAM, COMPARISON_STREAM, SNAPSHOT_STREAM = range(4)
"""Keys for `derive_seed`, so that the uses of a seed see different episodes."""


class ControlTrainer:
    """The workers of one run.

    Args:
        plan: The run's resolved config.
        store: The store of labels. Without one, there is only a policy worker, as on every rank
            but the main one.
        checkpoint: A previous result of `state_dict`, if the run resumes.
        start: Where a finished run ended, if its extension begins now.
    """

    def __init__(
        self,
        plan: RunPlan,
        store: Store | None,
        checkpoint: dict[str, Any] | None,
        start: ExtensionStart | None = None,
    ) -> None:
        self.plan, self.device = plan, plan.device
        if checkpoint and checkpoint.get("extension"):
            start = ExtensionStart(*checkpoint["extension"])
        self.start, start_step = start, start.step if start else 0
        self.state = SharedState(steps=checkpoint["policy"]["steps"] if checkpoint else start_step)
        # Simulator states are not saved, so a resumed run starts new episodes from a new seed.
        keys = plan.config.seed, self.state.steps, TRAINING_STREAM, distributed.get_rank()
        seed = derive_seed(*keys)
        torch.manual_seed(seed)
        config = plan.config
        labeller_type = get_labeller_type(config.labeller)
        self.is_rendered = bool(store) and plan.records_frames
        self.env = _create_training_env(plan, seed, self.is_rendered)
        query_rng = np.random.default_rng(seed)
        self.labeller = plan.create_labeller(self.env, query_rng)
        is_interactive = bool(store) and self.labeller.is_interactive
        scheduler_class = InteractiveScheduler if is_interactive else TrainingScheduler
        self.scheduler = scheduler_class(plan.hyperparameters, self.state, bool(store))
        self.scheduler.has_new_policy = not (start or config.init_policy)
        if start:
            shift_schedule(self.scheduler, plan.hyperparameters, start)

        self.reward = self._create_reward_source()
        self.algorithm = create_algorithm(plan.spec, plan.hyperparameters.policy, self.device)
        collector = RolloutCollector(self.env, self.algorithm.policy, self.is_rendered)
        self.policy_worker = PolicyWorker(
            self.scheduler, self.algorithm, collector, self.reward, labeller_type.reads_infos
        )
        snapshot_count = plan.hyperparameters.snapshot_count
        self.recorder = SnapshotRecorder(self.policy_worker, snapshot_count, start_step)
        self.workers: list[Worker] = [self.recorder]
        self.reward_worker = None
        if store:
            self.reward_worker = self._create_reward_worker(store)
            self.workers += [self._create_query_worker(store, query_rng), self.reward_worker]
        if checkpoint:
            self._load_state_dict(checkpoint)
        else:
            self._load_initial_weights()

    def get_metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"steps": self.state.steps, "labels": self.state.label_count}
        metrics |= self.policy_worker.get_metrics()
        if self.reward_worker:
            metrics |= self.reward_worker.trainer.get_metrics()
        return {name: value for name, value in metrics.items() if not math.isnan(value)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy_worker.state_dict(),
            "fitter": self.reward_worker.state_dict() if self.reward_worker else None,
            "answered_at": self.state.labels_complete_step,
            "snapshots": self.recorder.snapshots,
            "extension": self.start,
            "frozen_reward": export_state_dict(frozen) if (frozen := self._frozen_reward) else None,
        }

    @property
    def _frozen_reward(self) -> RewardEnsemble | None:
        """The ensemble of `--reward-model`. Extending that run replaces its weights file."""
        if self.plan.config.reward_model and isinstance(self.reward, LearnedReward):
            return self.reward.ensemble
        return None

    def _load_state_dict(self, state: dict[str, Any]) -> None:
        self.state.labels_complete_step = state["answered_at"]
        if self._frozen_reward and (weights := state.get("frozen_reward")):
            import_state_dict(self._frozen_reward, weights)
        self.policy_worker.load_state_dict(state["policy"])
        self.recorder.snapshots = state.get("snapshots", {})
        if self.reward_worker:
            self.reward_worker.load_state_dict(state["fitter"])

    def _load_initial_weights(self) -> None:
        if policy_run := self.plan.config.init_policy:
            self.algorithm.load_initial_policy(load_actor_critic(policy_run).state_dict())
            self.recorder.record_snapshot()
        if not (initial_reward := load_initial_reward(self.plan)):
            return
        assert isinstance(self.reward, LearnedReward)
        self.reward.ensemble.load_state_dict(weights := initial_reward.ensemble.state_dict())
        self.reward.postprocessor.has_terminated = initial_reward.postprocessor.has_terminated
        if worker := self.reward_worker:
            worker.trainer.ensemble.load_state_dict(weights)
            if self.start:  # The ensemble has trained on the store's labels.
                worker.dataset.read_new_answers()
                worker.round_step = self.state.last_query_step = self.start.step
                self.state.last_reward_update_step = self.start.step

    def _create_ensemble(self) -> RewardEnsemble:
        plan = self.plan
        ensemble = RewardEnsemble(
            plan.spec, plan.hyperparameters.reward, plan.config.reward_network
        )
        return ensemble.to(self.device)

    def _create_reward_source(self) -> RewardSource:
        config, hyperparameters = self.plan.config, self.plan.hyperparameters
        dead_zone = hyperparameters.policy.dead_zone
        if config.reward == "true":
            return GroundTruthReward(hyperparameters.reward, dead_zone, self.device)
        if config.reward_model:
            ensemble = load_reward(config.reward_model, None, config.reward_network).ensemble
        else:
            ensemble = self._create_ensemble()
        return LearnedReward(ensemble.to(self.device), dead_zone)

    def _create_reward_worker(self, store: Store) -> RewardWorker:
        config, ensemble = self.plan.config, self._create_ensemble()
        dataset = PreferenceDataset(store, ensemble, config.seed, config.without_rater)
        rng = np.random.default_rng([config.seed, self.state.steps])
        return RewardWorker(RewardTrainer(ensemble, dataset, rng), self.state)

    def _create_query_worker(self, store: Store, rng: np.random.Generator) -> Worker:
        spec, queries = self.plan.spec, self.plan.hyperparameters.queries
        is_interactive = self.labeller.is_interactive
        render_env = self.env if self.plan.stores_videos else None
        writer = ClipWriter(store, spec, queries.clip_steps, render_env)
        counter = LabelCounter(store, self.plan.config.without_rater)
        self.state.label_count = counter.count_labels()
        selector = QuerySelector(queries, spec, rng)
        if reference := self.plan.config.query_selector:
            selector = UserQuerySelector(queries, spec, rng, reference)
        worker_class = InteractiveQueryWorker if is_interactive else ScheduledQueryWorker
        return worker_class(self.scheduler, selector, writer, counter, self.labeller)


def _create_training_env(plan: RunPlan, seed: int, is_rendered: bool) -> VectorEnv:
    """Return this rank's slice of the environments."""
    total_envs = plan.hyperparameters.policy.num_envs
    num_envs = len(range(total_envs)[distributed.get_local_slice(total_envs)])
    options = VectorEnvOptions(
        num_envs=num_envs,
        seed=seed,
        num_rendered_envs=min(num_envs, plan.task.max_rendered_envs) if is_rendered else 0,
        is_training=True,
        stagger_episodes=plan.hyperparameters.stagger_episodes,
        time_limit_range=plan.hyperparameters.train_time_limit_range,
    )
    return plan.task.create_env(options)
