"""The steps that the training jobs have in common before and after their loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import torch

from rlhf.lm.config import DataConfig
from rlhf.lm.data.provenance import save_training_prompts
from rlhf.lm.data.rows import Row, RowReader, read_split
from rlhf.lm.data.truncation import describe_truncation
from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.lm.training.best_checkpoint import BEST_WEIGHTS
from rlhf.runs.directory import RunDirectory


def prepare_run[Config: DataConfig](config: Config) -> tuple[Config, RunDirectory]:
    """Return the validated `config`, with the data sets and callables given in it, and its run."""
    run = RunDirectory(config)
    objects = {
        name: tuple(
            saved if isinstance(source, str | PathLike) else source
            for source, saved in zip(getattr(config, name), getattr(run.config, name), strict=True)
        )
        for name in ("data", "eval_data", "reward")
        if hasattr(config, name)
    }
    return replace(run.config, **objects), run


def read_records(
    config: DataConfig, run: RunDirectory
) -> tuple[RowReader, tuple[list[Row], list[Row]]]:
    """Return a reader with the training and held-out rows of `config`, and seed torch for `run`."""
    reader = RowReader(config.columns)
    rows = read_split(config, reader.read_records, run.is_legacy)
    torch.manual_seed(config.seed)
    return reader, rows


@dataclass(frozen=True)
class TokenizedSplit[Item]:
    training: list[Item]
    held_out: list[Item]
    rows: tuple[list[Row], list[Row]]
    summary: dict[str, Any]
    """The rows used, skipped and truncated, as entries of `summary.json`."""

    def register_inputs(self, run: RunDirectory, config: DataConfig) -> None:
        """Refuse to resume `run` if the data or `config.model` changed, and record its prompts."""
        data = [[(row.record, row.columns) for row in rows] for rows in self.rows]
        run.check_input_fingerprints(data=data, model=get_model_fingerprint(config.model))
        save_training_prompts(run, (row.record for row in self.rows[0]), config.model)


def tokenize_split[Item](
    reader: RowReader,
    rows: tuple[list[Row], list[Row]],
    prompt_tokenizer: Any,
    tokenize: Callable[[Sequence[Row]], list[Item]],
) -> TokenizedSplit[Item]:
    """Tokenize the training and held-out rows, and report what was skipped or truncated.

    Args:
        reader: The reader that the rows came from.
        rows: The training rows and the held-out rows.
        prompt_tokenizer: The model's tokenizer, which `tokenize` uses.
        tokenize: Turns rows into items, and skips those that it cannot use.
    """
    prompt_tokenizer.adapt_to_records([row.record for side in rows for row in side])
    training, held_out = map(tokenize, rows)
    summary = {
        "training_prompts": len(training),
        "held_out_prompts": len(held_out),
        "data": reader.report_counts(len(training)),
        "cut": dict(prompt_tokenizer.truncation_counts),
    }
    print(describe_truncation(prompt_tokenizer.max_length, prompt_tokenizer.truncation_counts))
    if not held_out:
        print("No prompt is held out, so there will be no evaluation.")
    return TokenizedSplit(training, held_out, rows, summary)


def finish_job(run: RunDirectory, results: dict[str, Any]) -> dict[str, Any]:
    """Write `results` as the summary of `run`, and delete the weights only needed to resume it."""
    summary = run.finish(**results)
    if run.is_writer:
        (run.directory / BEST_WEIGHTS).unlink(missing_ok=True)
    return summary
