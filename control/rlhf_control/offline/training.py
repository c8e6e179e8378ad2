"""`clip_reward`: the control loop's reward ensemble, trained on stored labels alone."""

import math
from itertools import batched
from typing import Any

import numpy as np
import torch

from rlhf.runs.config import to_json
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_json
from rlhf.runtime.console import create_progress_bar
from rlhf.runtime.seeding import derive_seed
from rlhf_control import weights
from rlhf_control.devices import select_device
from rlhf_control.hyperparameters import SETTINGS_FILE
from rlhf_control.offline.accuracy import measure_accuracy
from rlhf_control.offline.config import ClipRewardConfig
from rlhf_control.offline.data import load_clip_data
from rlhf_control.reward.config import RewardConfig
from rlhf_control.reward.dataset import PreferenceDataset
from rlhf_control.reward.ensemble import RewardEnsemble
from rlhf_control.reward.source import LearnedReward
from rlhf_control.reward.trainer import RewardTrainer
from rlhf_control.reward.user_network import check_user_network
from rlhf_control.serialization import parse_config
from rlhf_control.tasks import CUSTOM_PREFIX
from rlhf_control.user_code import hash_source_file, restore_objects

LOG_LINE_COUNT = 50
CACHE_BYTES = 1_000_000_000
"""Larger than the control loop's, because the number of labels has no limit here."""
IMPORTED_TASK_NAME = CUSTOM_PREFIX + "stored-clips"


def train_clip_reward(config: ClipRewardConfig) -> dict[str, Any]:
    """Train a reward model on the store `config.data`, and return the run's summary."""
    run = RunDirectory(config)
    if summary := run.load_summary():
        return summary
    config, data = restore_objects(run.config, config), load_clip_data(run.config)
    if config.reward_network:
        check_user_network(data.spec, config.reward_network)
    if config.resume and (path := config.out / SETTINGS_FILE).exists():  # Presets may change.
        reward_config = parse_config(RewardConfig, read_json(path).get("reward", {}), "reward.")
    else:
        reward_config = config.resolve_reward_config(data.spec, len(data.training))
    device = select_device(config.device, data.spec)
    torch.manual_seed(config.seed)
    ensemble = RewardEnsemble(data.spec, reward_config, config.reward_network).to(device)
    dataset = PreferenceDataset(data.store, ensemble, config.seed, (), CACHE_BYTES)
    trainer = RewardTrainer(ensemble, dataset, np.random.default_rng(config.seed))
    trainer.register_records(dataset.add_answers(data.training), evaluate=False)
    print(
        f"Training on {len(data.training):,} labels, with {len(data.held_out):,} held out. "
        f"{data.overlapping_count:,} are left out, so that no step is on both sides."
    )
    with run:
        labels = [answer.preference for answer in data.training + data.held_out]
        run.check_input_fingerprints(
            data=labels, reward_network=hash_source_file(config.reward_network)
        )
        run.write_json(SETTINGS_FILE, {"reward": to_json(reward_config)})
        _train_ensemble(trainer, run)
        reward = _calibrate_reward(ensemble, dataset)
        task_name = data.store.subject.get("environment", IMPORTED_TASK_NAME)
        weights.save_reward(run.directory, reward, task_name)
        return run.finish(
            **measure_accuracy(reward, data.held_out_store, data.held_out),
            labels=len(data.training),
            tie_rate=dataset.tie_rate,
            held_out_labels=len(data.held_out),
            overlapping_labels=data.overlapping_count,
            excluded_labels=data.excluded_count,
        )


def _train_ensemble(trainer: RewardTrainer, run: RunDirectory) -> None:
    config, records, first_step = trainer.config, trainer.dataset.records, 0
    step_count = max(1, math.ceil(config.initial_epochs * len(records) / config.batch_size))
    if checkpoint := run.load_checkpoint():
        trainer.load_state_dict(checkpoint["trainer"])
        first_step = checkpoint["step"]
        for record, error in zip(records, checkpoint["errors"], strict=True):
            record.error = error
    with create_progress_bar(step_count, "steps", first_step) as progress_bar:
        for step in range(first_step + 1, step_count + 1):
            # Seeded per step, so that a resumed run samples the same batches and dropout masks.
            trainer.rng = np.random.default_rng(seed := derive_seed(run.config.seed, step))
            torch.manual_seed(seed)
            trainer.train_step()
            progress_bar.update()
            if step % math.ceil(step_count / LOG_LINE_COUNT) == 0 or step == step_count:
                metrics = trainer.get_metrics()
                losses = {"loss": metrics["training_loss"], "l2": metrics["l2"]}
                run.log(step=step, **losses, validation_loss=metrics["validation_loss"])
            if run.is_checkpoint_due():
                errors = [record.error for record in records]
                run.save_checkpoint(
                    {"trainer": trainer.state_dict(), "step": step, "errors": errors}
                )


@torch.no_grad()
def _calibrate_reward(ensemble: RewardEnsemble, dataset: PreferenceDataset) -> LearnedReward:
    """Freeze `ensemble`, and normalize its rewards over the steps of `dataset`."""
    reward, raw_rewards = LearnedReward(ensemble), []
    for records in batched(dataset.records, ensemble.config.batch_size, strict=False):
        clips = dataset.load_clips(records)
        raw_rewards.append(ensemble(clips.next_observations, clips.actions)[clips.mask])
        reward.postprocessor.has_terminated |= bool((clips.is_within_clip & ~clips.mask).any())
    reward.postprocessor.update_statistics(torch.cat(raw_rewards))
    if not reward.postprocessor.has_terminated:  # It is untrained, so make it an average step.
        ensemble.terminal_reward.copy_(ensemble.reward_normalizer.mean)
    return reward
