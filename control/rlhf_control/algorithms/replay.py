"""The replay buffer of off-policy algorithms."""

from typing import Any

import torch
from torch import Tensor

from rlhf.runtime import distributed
from rlhf_control.algorithms.buffers import TRANSITION_FIELDS, Transitions


class ReplayBuffer:
    """A ring buffer of the last `capacity` steps of all ranks. Every rank holds all of them.

    It keeps each step's raw rewards as they were collected, which `RewardSource.relabel_rewards`
    replaces with the current reward model's.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.added_count = 0
        self._columns: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return min(self.added_count, self.capacity)

    def add_steps(self, steps: Transitions, raw_rewards: Tensor) -> None:
        """Add this rank's `steps` and `raw_rewards` [T, N, M]. Every rank must call this."""
        columns = {name: getattr(steps, name) for name in TRANSITION_FIELDS}
        self._add_rows(
            {
                name: distributed.all_gather_tensor(column, dim=1).flatten(0, 1)
                for name, column in (columns | {"raw_rewards": raw_rewards}).items()
            }
        )

    def sample_steps(self, batch_count: int, batch_size: int) -> tuple[Transitions, Tensor]:
        """Return this rank's columns of a uniform sample, and their stored raw rewards.

        The global sample has the shape [`batch_count`, `batch_size`].
        """
        device = self._columns["raw_rewards"].device
        indices = torch.randint(len(self), (batch_count, batch_size), device=device)
        distributed.broadcast_tensors([indices])
        indices = indices[:, distributed.get_local_slice(batch_size)]
        columns = {name: column[indices] for name, column in self._columns.items()}
        raw_rewards = columns.pop("raw_rewards")
        return Transitions(**columns), raw_rewards

    def state_dict(self) -> dict[str, Any]:
        columns = {name: column[: len(self)] for name, column in self._columns.items()}
        return {"columns": columns, "added_count": self.added_count}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        """Restore `state`, a result of `state_dict`, on `device`."""
        self.added_count = 0
        if state["columns"]:
            self._add_rows({name: rows.to(device) for name, rows in state["columns"].items()})
        self.added_count = state["added_count"]

    def _add_rows(self, columns: dict[str, Tensor]) -> None:
        row_count, device = len(columns["raw_rewards"]), columns["raw_rewards"].device
        indices = (self.added_count + torch.arange(row_count, device=device)) % self.capacity
        required_count = min(self.added_count + row_count, self.capacity)
        for name, rows in columns.items():
            # Columns grow by doubling, because with large observations `capacity` rows may not fit.
            if len(column := self._columns.get(name, rows[:0])) < required_count:
                allocated_count = min(2 * required_count, self.capacity)
                self._columns[name] = rows.new_empty(allocated_count, *rows.shape[1:])
                self._columns[name][: len(column)] = column
            self._columns[name][indices[-self.capacity :]] = rows[-self.capacity :]
        self.added_count += row_count
