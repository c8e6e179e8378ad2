"""Held-out loss by epoch, with each ranking as one batch element or as shuffled pairs.

Both conditions train on the same comparisons equally often, and on as many in an update.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rlhf.launch import launch
from rlhf.lm.config import RewardConfig
from rlhf.lm.data.datasets import TokenizedPreference, tokenize_preferences
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.rows import Row, RowReader, read_split
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.reward import create_reward_objective
from rlhf.lm.sentiment import HELD_OUT_FRACTION, SentimentConfig
from rlhf.lm.training.jobs import finish_job
from rlhf.lm.training.offline import train_offline
from rlhf.runs.config import PositiveInt, RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_metrics
from rlhf.runs.saved_config import load_run_config
from rlhf_data import Comparison

TRAINING_PROMPT_COUNT, HELD_OUT_PROMPT_COUNT = 256, 128
RANKINGS_PER_BATCH, EVALUATIONS_PER_EPOCH = 8, 2


@dataclass(frozen=True, kw_only=True)
class BatchingConfig(RunConfig):
    source: Path = Path("runs/lm_sentiment")
    """An `lm_sentiment` run, for its model and its rankings."""
    as_pairs: bool = False
    """Split the rankings into pairs, and shuffle those."""
    epochs: PositiveInt = 3
    """Passes over the rankings."""


def split_into_pairs(ranking: TokenizedPreference) -> list[TokenizedPreference]:
    prompt_ids, responses = ranking.group.prompt, ranking.group.responses
    return [
        replace(
            ranking,
            group=TokenizedGroup(prompt_ids, [responses[i], responses[j]]),
            comparisons=(Comparison(0, 1, p),),
        )
        for i, j, p in ranking.comparisons
    ]


def tokenize_rankings(
    rows: list[Row], reward: RewardModel, prompt_count: int
) -> list[TokenizedPreference]:
    """Tokenize one ranking for each of the first `prompt_count` prompts of `rows`."""
    rows = list({row.prompt: row for row in rows}.values())[:prompt_count]
    tokenizer = reward.prompt_tokenizer
    return tokenize_preferences(rows, tokenizer.tokenize_for_scoring, tokenizer.truncation_counts)


def measure_overfitting(config: BatchingConfig) -> dict[str, Any]:
    source = load_run_config(config.source, SentimentConfig)
    reward_config = RewardConfig(
        model=source.model,
        prompt_format=source.prompt_format,
        data=(str(config.source / "store"),),
        held_out=HELD_OUT_FRACTION + 0.25,  # No labelled prompt's hash is below the first term.
        epochs=config.epochs,
        evaluations=config.epochs * EVALUATIONS_PER_EPOCH - 1,
        batch_size=RANKINGS_PER_BATCH,
        seed=config.seed,
        out=config.out,
    )
    torch.manual_seed(config.seed)
    reward = RewardModel(reward_config.model, reward_config.get_render_options())
    reward.prepare_for_training(lora=None)
    reader = RowReader(reward_config.columns)
    training_rows, held_out_rows = read_split(reward_config, reader.read_records)
    training = tokenize_rankings(training_rows, reward, TRAINING_PROMPT_COUNT)
    held_out = tokenize_rankings(held_out_rows, reward, HELD_OUT_PROMPT_COUNT)
    if config.as_pairs:
        pairs = [pair for ranking in training for pair in split_into_pairs(ranking)]
        batch_size = round(RANKINGS_PER_BATCH * len(pairs) / len(training))
        training, reward_config = pairs, replace(reward_config, batch_size=batch_size)
    objective = create_reward_objective(reward)
    with RunDirectory(config) as run:
        train_offline(objective, training, held_out, reward_config, run, reward.head_parameters)
        evaluations = [line for line in read_metrics(run.directory) if "held_out_loss" in line]
        curves = {
            name: [round(line[f"held_out_{name}"], 4) for line in evaluations]
            for name in ("loss", "accuracy")
        }
        total_steps = evaluations[-1]["step"]
        epochs = [round(config.epochs * line["step"] / total_steps, 1) for line in evaluations]
        return finish_job(run, {"epoch": epochs} | curves)


if __name__ == "__main__":
    launch(measure_overfitting, BatchingConfig(out=Path("runs/ranking_batches")))
