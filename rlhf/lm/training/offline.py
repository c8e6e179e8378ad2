"""The offline loop: data order, evaluation and checkpoints for SFT, reward models and DPO.

A job supplies an `Objective`, which has its loss and metrics.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, nn

from rlhf.lm.config import SupervisedConfig
from rlhf.lm.modeling import fsdp
from rlhf.lm.modeling.loading import get_trainable_parameters
from rlhf.lm.training.batching import iter_batches
from rlhf.lm.training.best_checkpoint import BestCheckpoint
from rlhf.lm.training.optimizer import DIVERGENCE_MESSAGE, ScheduledOptimizer
from rlhf.runs.directory import RunDirectory
from rlhf.runtime import distributed
from rlhf.runtime.console import create_progress_bar
from rlhf_data import InputError

MAX_VALIDATION_ITEMS = 256
MIN_EVALUATION_INTERVAL = 4


@dataclass(frozen=True)
class EvaluationResult:
    metrics: dict[str, Any]
    losses: list[float]
    """The loss of each item."""


class Objective[Item](Protocol):
    @property
    def model(self) -> nn.Module:
        """The model that is trained."""

    def accumulate_gradients(self, batch: Sequence[Item]) -> dict[str, Any]:
        """Backpropagate this process's part of the loss of `batch`, and return its metrics."""

    def evaluate(self, items: Sequence[Item], is_final: bool = False) -> EvaluationResult:
        """Measure the model on `items`. Every process calls this, with unsharded parameters.

        Args:
            items: The items to measure.
            is_final: Whether the result is reported, and so is worth a higher precision.
        """


def train_offline[Item](
    objective: Objective[Item],
    training: Sequence[Item],
    held_out: Sequence[Item],
    config: SupervisedConfig,
    run: RunDirectory,
    head_parameters: Iterable[Tensor] = (),
) -> dict[str, Any]:
    """Train `objective.model` in place, from the run's checkpoint if it has one.

    Args:
        objective: The loss and metrics.
        training: The items to train on.
        held_out: The items to evaluate on. May be empty.
        config: The epochs, batch size, evaluations and optimizer settings.
        run: The open run directory.
        head_parameters: The parameters of a new scalar head.

    Returns:
        The held-out metrics of the weights that the model is left with, and their `best_step`.
    """
    item_count = config.epochs * len(training)
    total_steps = math.ceil(item_count / config.batch_size)
    parameters = {"model": get_trainable_parameters(objective.model)}
    optimizer = ScheduledOptimizer(parameters, config, total_steps, head_parameters)
    run.estimate_checkpoint_time(optimizer.state_bytes)
    if state := run.load_checkpoint():
        optimizer.load_state_dict(state)
    best, validation = BestCheckpoint(run, optimizer), held_out[:MAX_VALIDATION_ITEMS]
    interval = max(math.ceil(total_steps / (config.evaluations + 1)), MIN_EVALUATION_INTERVAL)

    def evaluate(items: Sequence[Item], is_final: bool = False) -> EvaluationResult:
        with fsdp.unshard_parameters(objective.model):
            result = objective.evaluate(items, is_final)
        if not all(map(math.isfinite, result.losses)):
            raise InputError(DIVERGENCE_MESSAGE)
        return result

    def log_evaluation(result: EvaluationResult) -> None:
        scalars = {k: value for k, value in result.metrics.items() if isinstance(value, float)}
        run.log(step=optimizer.completed_steps, **{f"held_out_{k}": x for k, x in scalars.items()})

    first_step = min(optimizer.completed_steps, total_steps)
    batches = iter_batches(training, config.batch_size, item_count, config.seed, skip=first_step)
    with create_progress_bar(total_steps, "batches", first_step) as progress_bar:
        for step, batch in enumerate(batches, start=first_step + 1):
            metrics = objective.accumulate_gradients(batch) | optimizer.step()
            run.log(step=step, **metrics)
            progress_bar.set_postfix(loss=metrics["loss"], refresh=False)
            progress_bar.update()
            if validation and step % interval == 0 and step < total_steps:
                log_evaluation(result := evaluate(validation))
                best.update(step, result.losses)
            if distributed.broadcast_object(run.is_checkpoint_due()):
                run.start_checkpoint(optimizer.state_dict())

    if not held_out:
        evaluate(training[:1])  # The last update has had no check for divergence.
        return {"best_step": optimizer.completed_steps}
    log_evaluation(result := evaluate(held_out, is_final=True))
    best_step = best.restore_if_better(result.losses[: len(validation)])
    if best_step is not None:
        result = evaluate(held_out, is_final=True)
    return result.metrics | {"best_step": best_step or optimizer.completed_steps}
