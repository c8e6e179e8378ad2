"""TRL's RewardTrainer with the split, the tokens and the evaluation of `lm_reward`.

It accumulates eight microbatches of one pair, which avoids most of TRL's padding. It needs a source
of pairs without ties, such as hh-harmless.

    python benchmarks/peer_reward.py DATA --model distilbert/distilgpt2 --held-out 0.2
"""

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch
import trl
import tyro
from datasets import Dataset
from transformers import AutoModelForSequenceClassification

from rlhf.lm.config import RewardConfig
from rlhf.lm.data.datasets import tokenize_preferences
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.data.prompt_tokenizer import PromptTokenizer
from rlhf.lm.data.rows import RowReader, read_split
from rlhf.lm.training.preference_objective import PreferenceObjective
from rlhf.runtime.devices import configure_allocator, get_compute_dtype


def main(
    data: str, /, model: str, held_out: float = 0.2, max_length: int | None = None, seed: int = 0
) -> None:
    configure_allocator()
    torch.manual_seed(seed)
    config = RewardConfig(data=(data,), held_out=held_out, out=Path())
    tokenizer = PromptTokenizer.load(model, RenderOptions(max_length=max_length))
    splits = read_split(config, RowReader(config.columns).read_records)
    tokenizer.adapt_to_records([row.record for split in splits for row in split])
    training, evaluation = (
        tokenize_preferences(split, tokenizer.tokenize_for_scoring, tokenizer.truncation_counts)
        for split in splits
    )
    rows = [
        {
            "chosen_ids": element.group.prompt + element.group.responses[i if p > 0.5 else j],
            "rejected_ids": element.group.prompt + element.group.responses[j if p > 0.5 else i],
        }
        for element in training
        for i, j, p in element.comparisons
    ]
    network = AutoModelForSequenceClassification.from_pretrained(
        model, num_labels=1, dtype="float32"
    )
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        arguments = trl.RewardConfig(
            directory,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=8,
            num_train_epochs=1,
            max_length=tokenizer.max_length,
            bf16=get_compute_dtype(torch.device("cpu")) == torch.bfloat16,
            use_cpu=True,
            activation_checkpointing=False,
            save_strategy="no",
            report_to="none",
            seed=seed,
        )
        trl.RewardTrainer(
            network,
            arguments,
            train_dataset=Dataset.from_list(rows),
            processing_class=tokenizer.tokenizer,
        ).train()
    seconds = time.perf_counter() - start_time

    def compute_scores(groups: Sequence[TokenizedGroup]) -> torch.Tensor:
        sequences = [group.prompt + ids for group in groups for ids in group.responses]
        return torch.cat([network(torch.tensor([ids])).logits for ids in sequences])

    metrics = PreferenceObjective(network.eval(), compute_scores).evaluate(evaluation).metrics
    print(json.dumps(metrics | {"seconds": seconds}))


if __name__ == "__main__":
    tyro.cli(main)
