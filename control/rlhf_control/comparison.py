"""Pairs of clips from two policies with the same initial states, for `rlhf compare`."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from rlhf.labelling.labeller import Labeller
from rlhf.runtime.console import create_progress_bar
from rlhf.runtime.seeding import derive_seed
from rlhf_control import weights
from rlhf_control.algorithms.collector import RolloutCollector
from rlhf_control.algorithms.policy import Policy
from rlhf_control.config import load_control_config
from rlhf_control.envs.base import RenderError, VectorEnvOptions
from rlhf_control.hyperparameters import load_hyperparameters
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.labellers import create_reward_labeller
from rlhf_control.queries.selection import QuerySelector
from rlhf_control.queries.store import ClipWriter
from rlhf_control.trainer import COMPARISON_STREAM
from rlhf_data import InputError, Query, Store

NUM_ENVS = 8
CLIPS_PER_ROLLOUT = 3
"""Each clip is sampled from a rollout of this many clip lengths."""


class ClipComparison:
    """Compares the policies of two finished control runs.

    Args:
        a: The first run's directory. Its clip is the first item of every query.
        b: The second run's directory.
        reward: The run whose reward model labels the queries, or None for human raters.

    Attributes:
        subject: The subject of the store that holds the queries.
    """

    def __init__(self, a: str, b: str, reward: str | None) -> None:
        self.policies = [weights.load_actor_critic(run) for run in (a, b)]
        config = load_control_config(Path(a))
        other_config = load_control_config(Path(b))
        self.task, other_task = config.create_task(), other_config.create_task()
        if self.task.name != other_task.name:
            raise InputError(f"{a} was trained on {self.task.name}, but {b} on {other_task.name}")
        self.policies[1].spec.check_compatible(self.policies[0].spec)
        self.query_config = load_hyperparameters(Path(a), self.task.preset).queries
        is_reward_of_b = reward and Path(reward).resolve() == Path(b).resolve()
        network = (other_config if is_reward_of_b else config).reward_network
        self.reward = weights.load_reward(reward, self.task.name, network) if reward else None
        if self.reward:
            self.reward.ensemble.spec.check_compatible(self.policies[0].spec)
        self.subject = {
            "kind": "clips",
            "compared": self.task.name,
            "question": config.question or self.task.question,
            "instructions": config.page.instructions or self.task.instructions,
        }

    def create_queries(self, store: Store, count: int, seed: int) -> list[Query]:
        """Write the clips of `count` queries to `store`, with videos if raters will label them.

        `seed` determines the initial states, which are the same for both policies.
        """
        seed = derive_seed(seed, 0, COMPARISON_STREAM)
        try:
            with create_progress_bar(2 * count, "clips") as progress_bar:
                clip_ids = [
                    self._write_clips(policy, store, count, seed, progress_bar.update)
                    for policy in self.policies
                ]
        except RenderError as error:
            raise InputError(f"raters need to see the clips, but {error}") from error
        return [Query(pair) for pair in zip(*clip_ids, strict=True)]

    def create_reward_labeller(self, store: Store) -> Labeller:
        """Return the labeller that ranks clips in `store` by the reward of the run `reward`."""
        if not self.reward:
            raise InputError("comparing by reward needs the directory of a run with a reward model")
        return create_reward_labeller(self.reward, store)

    def _write_clips(
        self,
        policy: Policy,
        store: Store,
        count: int,
        seed: int,
        on_clip: Callable[[], object],
    ) -> list[str]:
        """Store one clip per environment and rollout until there are `count`."""
        spec, clip_steps, is_rendered = policy.spec, self.query_config.clip_steps, not self.reward
        selector = QuerySelector(self.query_config, spec, np.random.default_rng(seed))
        options = VectorEnvOptions(NUM_ENVS, seed, num_rendered_envs=NUM_ENVS * is_rendered)
        clip_ids: list[str] = []
        torch.manual_seed(seed)
        with closing(self.task.create_env(options)) as env:
            collector = RolloutCollector(env, policy, is_rendered, explore=False)
            writer = ClipWriter(store, spec, clip_steps, env if is_rendered else None)
            while len(clip_ids) < count:
                steps = collector.collect_rollout(CLIPS_PER_ROLLOUT * clip_steps + spec.frame_stack)
                no_rewards = torch.zeros(*steps.rollout.terminated.shape, 0)
                buffer = TrajectoryBuffer.from_steps(steps, spec, no_rewards, torch.zeros(0))
                starts = selector.rng.permutation(selector.find_clip_starts(buffer))
                _, first_indices = np.unique(starts[:, 1], return_index=True)
                for index in first_indices[: count - len(clip_ids)]:
                    clip_ids.append(writer.write_clip(buffer, starts[index]))
                    on_clip()
        return clip_ids
