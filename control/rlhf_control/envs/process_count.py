"""Choosing the number of processes that step a Gymnasium environment."""

import statistics
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rlhf.runtime.devices import get_cpu_count
from rlhf_control.envs.base import VectorEnv, VectorEnvOptions
from rlhf_control.envs.factory import EnvDefinition
from rlhf_control.envs.gymnasium import GymnasiumEnv
from rlhf_control.envs.subprocesses import SubprocessEnv

MIN_STEP_SECONDS = 2.5e-4
"""A faster step does not repay the cost of starting processes and of communicating with them."""
TIMED_STEP_COUNT = 15


@dataclass
class GymnasiumEnvFactory:
    """The `VectorEnvFactory` of `definition`.

    Attributes:
        process_count: The processes that step the copies. None selects one per CPU if a step
            takes `MIN_STEP_SECONDS` and the environment can run in a subprocess, and otherwise 1.
    """

    definition: EnvDefinition
    process_count: int | None

    def __call__(self, options: VectorEnvOptions) -> VectorEnv:
        """Return the environments that `options` describes."""
        if options.num_envs > 1 and self.process_count is None:
            self.process_count = self._select_process_count()
        if options.num_envs > 1 and self.process_count and self.process_count > 1:
            return SubprocessEnv(self.definition, options, self.process_count)
        return GymnasiumEnv(self.definition, options)

    def _select_process_count(self) -> int:
        if (cpu_count := get_cpu_count()) == 1:
            return 1
        if _time_step(GymnasiumEnv(self.definition, VectorEnvOptions(1))) < MIN_STEP_SECONDS:
            return 1
        try:
            _time_step(SubprocessEnv(self.definition, VectorEnvOptions(2), process_count=2))
        except Exception as error:  # Such as an `info` that cannot be serialized.
            cause = str(error).strip().rpartition("\n")[2]
            print(f"Stepping the environment in one process, because a subprocess failed: {cause}")
            return 1
        print(f"Stepping the environment in {cpu_count} processes (see --env-processes).")
        return cpu_count


def _time_step(env: VectorEnv) -> float:
    """Return the median duration in seconds of a random step of `env`, and close it."""
    with closing(env):
        num_envs, rng, durations = len(env.reset()), np.random.default_rng(0), []
        for _ in range(TIMED_STEP_COUNT):
            actions, start_time = env.spec.sample_actions(num_envs, rng), time.perf_counter()
            env.step(actions)
            durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)
