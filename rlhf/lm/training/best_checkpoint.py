"""Keeping the weights with the lowest held-out loss."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from rlhf.lm.training.optimizer import ScheduledOptimizer
from rlhf.runs.checkpoint import load_state, save_state
from rlhf.runs.directory import RunDirectory
from rlhf.runtime import distributed

BEST_WEIGHTS = "best.safetensors"
MIN_ITEM_COUNT, MIN_T_STATISTIC = 8, 2.0


class BestCheckpoint:
    """The file holds its own step and losses, so it is valid whichever step a run resumes from."""

    def __init__(self, run: RunDirectory, optimizer: ScheduledOptimizer) -> None:
        """Track the weights of `optimizer`, continuing from any that `run` has saved."""
        self.path, self.optimizer = run.directory / BEST_WEIGHTS, optimizer
        self.losses: list[float] = load_state(self.path)["losses"] if self.path.exists() else []

    def update(self, step: int, losses: list[float]) -> None:
        """Save the weights of `step` if the mean of the held-out `losses` is the lowest so far."""
        if len(losses) >= MIN_ITEM_COUNT and fmean(losses) < fmean(self.losses or [math.inf]):
            self.losses, weights = losses, self.optimizer.gather_weights()
            if distributed.is_main_process():
                save_state(self.path, {"step": step, "losses": losses, "weights": weights})

    def restore_if_better(self, final_losses: Sequence[float]) -> int | None:
        """Load the saved weights and return their step, if they are significantly better.

        `final_losses` are the current weights' losses on the items that `update` was given. The
        paired test keeps a small held-out set from choosing an undertrained model by chance.
        """
        if not self.losses:
            return None
        gains = [final - best for final, best in zip(final_losses, self.losses, strict=True)]
        if fmean(gains) <= MIN_T_STATISTIC * stdev(gains) / math.sqrt(len(gains)):
            return None
        state = load_state(self.path)
        self.optimizer.load_weights(state["weights"])
        return int(state["step"])
