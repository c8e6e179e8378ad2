"""Stepping a slow Gymnasium environment in several processes.

Gymnasium's `AsyncVectorEnv` starts a process per copy and runs the user's main script in each. Its
processes also receive the Ctrl-C that requests a checkpoint, and outlive a parent that is killed
during a step.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from multiprocessing import Pipe
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from rlhf_control.envs.base import Array, GroundTruth, StepResult, VectorEnvOptions
from rlhf_control.envs.control_suite import ID_PREFIX
from rlhf_control.envs.factory import EnvDefinition
from rlhf_control.envs.gymnasium import GymnasiumEnv
from rlhf_data import InputError

CLOSE_TIMEOUT_SECONDS = 5


class EnvProcess:
    """Runs `worker.py` in its own session, which ends when this process does."""

    def __init__(self) -> None:
        self.connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rlhf_control.envs.worker", str(descriptor)],
                stdin=subprocess.PIPE,
                pass_fds=[descriptor],
                start_new_session=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )

    def send_request(self, method: str, *arguments: Any) -> None:
        """Have the subprocess call `method` of its environments with `arguments`."""
        with suppress(ConnectionError):  # `receive_result` reports it.
            self.connection.send_bytes(cloudpickle.dumps((method, arguments)))

    def receive_result(self) -> Any:
        try:
            result, error = pickle.loads(self.connection.recv_bytes())
        except EOFError, ConnectionError:
            status = self.process.wait()
            raise InputError(f"an environment's subprocess exited with status {status}") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        with self.process, self.connection:
            self.send_request("close")
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(CLOSE_TIMEOUT_SECONDS)
            with suppress(ProcessLookupError, PermissionError):  # The session may be empty.
                os.killpg(self.process.pid, signal.SIGKILL)


class SubprocessEnv:
    """A `GymnasiumEnv` whose copies are divided among up to `process_count` processes.

    This process steps the first group, which includes every copy that `options` renders.
    """

    def __init__(
        self, definition: EnvDefinition, options: VectorEnvOptions, process_count: int
    ) -> None:
        local_count = max(1, options.num_rendered_envs, options.num_envs // process_count)
        remote_groups = np.array_split(range(local_count, options.num_envs), process_count - 1)
        self.groups = [range(local_count)]
        self.groups += [range(group[0], group[-1] + 1) for group in remote_groups if len(group)]
        with ExitStack() as stack:
            self.processes = [stack.enter_context(closing(EnvProcess())) for _ in self.groups[1:]]
            self.local = GymnasiumEnv(definition, options, self.groups[0])
            stack.callback(self.local.close)
            registration = _find_registration(definition.name)
            remote_options = replace(options, num_rendered_envs=0)
            for process, group in zip(self.processes, self.groups[1:], strict=True):
                process.send_request("create", registration, definition, remote_options, group)
            self._receive_results()
            self._exit_stack = stack.pop_all()
        self.spec, self.fps = self.local.spec, self.local.fps

    def reset(self) -> Array:
        for process in self.processes:
            process.send_request("reset")
        return np.concatenate([self.local.reset(), *self._receive_results()])

    def step(self, actions: Array) -> tuple[StepResult, GroundTruth]:
        for process, group in zip(self.processes, self.groups[1:], strict=True):
            process.send_request("step", actions[group])
        local_step = self.local.step(actions[self.groups[0]])
        results, ground_truths = zip(local_step, *self._receive_results(), strict=True)
        return (
            StepResult(**_concatenate([vars(result) for result in results])),
            GroundTruth(**_concatenate([vars(truth) for truth in ground_truths])),
        )

    def get_render_states(self) -> Array:
        return self.local.get_render_states()

    def render_frames(self, render_states: Array, for_labelling: bool) -> Array:
        return self.local.render_frames(render_states, for_labelling)

    def decode_steps(self, observations: Array, actions: Array) -> tuple[Any, Array]:
        return self.local.decode_steps(observations, actions)

    def close(self) -> None:
        self._exit_stack.close()

    def _receive_results(self) -> list[Any]:
        return [process.receive_result() for process in self.processes]


def _find_registration(name: str) -> Any:
    """Return the registry's entry for the id `name`, since the user's script may have added it."""
    return None if name.startswith(ID_PREFIX) else gymnasium.registry.get(name)


def _concatenate(parts: Sequence[Any]) -> Any:
    """Join the groups' arrays or tuples, or each value of their dictionaries."""
    if isinstance(parts[0], dict):
        return {key: _concatenate([part[key] for part in parts]) for key in parts[0]}
    return sum(parts, ()) if isinstance(parts[0], tuple) else np.concatenate(parts)
