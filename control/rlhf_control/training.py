"""A control run from start to finish."""

from contextlib import ExitStack, closing
from typing import Any

import torch

from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import CHECKPOINT
from rlhf.runtime.console import create_progress_bar
from rlhf.runtime.devices import configure_allocator, get_cpu_count
from rlhf.runtime.importing import import_object
from rlhf_control import extension
from rlhf_control.config import ControlConfig
from rlhf_control.hyperparameters import SETTINGS_FILE, serialize_hyperparameters
from rlhf_control.initial_reward import load_initial_reward
from rlhf_control.plan import RunPlan
from rlhf_control.preflight import create_run_plan
from rlhf_control.results import export_results
from rlhf_control.reward.user_network import check_user_network
from rlhf_control.run_store import open_store
from rlhf_control.trainer import ControlTrainer
from rlhf_control.user_code import hash_source_file, restore_objects
from rlhf_control.workers.pool import WorkerPool

LOG_LINE_COUNT = 200
PROGRESS_LABELS = {
    "labels": "labels",
    "true_return": "score",
    "accuracy": "accuracy",
    "tie_rate": "ties",
}
"""The label of each metric that the progress bar shows."""


def train(config: ControlConfig) -> dict[str, Any]:
    """Train a policy, evaluate it, and return the run's summary.

    Args:
        config: An `AtariConfig`, `MujocoConfig` or `CustomConfig`.
    """
    run = RunDirectory(config)
    config, summary = restore_objects(run.config, config), run.load_summary()
    budgets = extension.get_raised_budgets(config, summary) if summary else {}
    if summary and not budgets and not (run.directory / CHECKPOINT).exists():
        return summary
    torch.set_num_threads(max(1, get_cpu_count() // 2))  # The reward worker uses the other half.
    configure_allocator()
    plan = extension.create_extension_plan(config, budgets) if budgets else create_run_plan(config)
    _check_reward_model(plan)
    with run, ExitStack() as stack:
        run.check_input_fingerprints(
            environment=plan.task.source_hash,
            labeller=plan.labeller_hash,
            reward_network=hash_source_file(config.reward_network),
            query_selector=hash_source_file(config.query_selector),
        )
        start = extension.archive_results(run) if budgets else None
        checkpoint, store = None if start else run.load_checkpoint(), None
        if config.trains_reward_model and run.is_writer:
            store = open_store(plan, must_exist=bool(checkpoint or start))
        trainer = ControlTrainer(plan, store, checkpoint, start)
        stack.enter_context(closing(trainer.env))
        if start:
            print(f"Extending the run from step {start.step} to {trainer.scheduler.total_steps}.")
            run.save_checkpoint(trainer.state_dict())
        run.write_json(SETTINGS_FILE, serialize_hyperparameters(plan.hyperparameters))
        run.delete_summary()
        if not run.is_writer:
            # Polling defers a signal until the main process has saved its checkpoint.
            trainer.policy_worker.run_follower_loop(on_iteration=run.is_checkpoint_due)
            return run.finish()
        if store:
            stack.enter_context(trainer.labeller.accept_answers(store))
        _run_workers(trainer, run)
        trainer.policy_worker.stop_followers()
        metrics = export_results(trainer, run) | plan.summarize_labeller(store)
        return run.finish(steps=trainer.state.steps, labels=trainer.state.label_count, **metrics)


def _check_reward_model(plan: RunPlan) -> None:
    """Refuse an unusable reward network, selector or initial reward before the run begins."""
    config = plan.config
    if config.reward_network:
        check_user_network(plan.spec, config.reward_network)
    if config.query_selector:
        import_object(config.query_selector)
    if not (config.out / CHECKPOINT).exists():
        load_initial_reward(plan)


def _run_workers(trainer: ControlTrainer, run: RunDirectory) -> None:
    """Run the workers to the end, and pause them for each checkpoint."""
    state, scheduler, last_logged_step = trainer.state, trainer.scheduler, trainer.state.steps
    progress_bar = create_progress_bar(scheduler.total_steps, "steps", state.steps)

    def report_progress() -> bool:
        nonlocal last_logged_step
        is_finished, metrics = scheduler.is_finished(), trainer.get_metrics()
        if is_finished or state.steps - last_logged_step >= scheduler.total_steps / LOG_LINE_COUNT:
            last_logged_step = state.steps
            run.log(**metrics)
        texts = [
            f"{label} {metrics[name]:.4g}"
            for name, label in PROGRESS_LABELS.items()
            if name in metrics
        ]
        postfix = ", ".join(filter(None, [*texts, state.status_message]))
        progress_bar.set_postfix_str(postfix, refresh=False)
        # With human raters, the run may outlast its step budget, by an unknown amount.
        progress_bar.total = scheduler.total_steps if state.steps <= scheduler.total_steps else None
        progress_bar.update(state.steps - progress_bar.n)
        return run.is_checkpoint_due() or is_finished

    pool = WorkerPool(trainer.workers, run.config.lockstep, use_calling_thread=trainer.is_rendered)
    with progress_bar, pool:
        run.is_checkpoint_due()  # From the first poll on, a signal waits for a checkpoint.
        while not scheduler.is_finished():
            pool.run_until(report_progress)
            run.save_checkpoint(trainer.state_dict())
