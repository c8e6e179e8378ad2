"""GRPO on a task that its defaults were not tuned on: reply with one field of a record, alone.

With `--trainer trl`, TRL's GRPOTrainer gets the same prompts, reward, episodes and hyperparameters,
and its model is evaluated in the same way.
"""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from rlhf.launch import launch
from rlhf.lm import GRPOConfig, train_grpo
from rlhf.lm.instruction_task import HELD_OUT_TOPICS, TOPICS
from rlhf.runs.config import RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_metrics

COLORS = "red", "blue", "green", "yellow", "black", "white", "orange", "purple"
TRAINING_ROW_COUNT, HELD_OUT_ROW_COUNT = 512, 256


@dataclass(frozen=True, kw_only=True)
class ExtractionConfig(RunConfig):
    trainer: Literal["ours", "trl"] = "ours"
    episodes: int = 1024


def create_rows(topics: tuple[str, ...], count: int) -> list[dict[str, Any]]:
    rng, rows = random.Random(0), []
    for _ in range(count):
        fields = {"subject": rng.choice(topics), "color": rng.choice(COLORS)}
        fields["year"] = str(rng.randrange(1900, 2000))
        name = rng.choice(list(fields))
        record = "A {color} book about {subject} was printed in {year}.".format(**fields)
        content = f"{record} What is the book's {name}? Reply with one word and nothing else."
        rows.append({"prompt": [{"role": "user", "content": content}], "answer": fields[name]})
    return rows


def score_extraction(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    """Return 1 for the answer alone, and otherwise the fraction of the reply that it makes up."""
    replies = [completion[0]["content"].strip(" .\n\"'").lower() for completion in completions]
    pairs = zip(answer, replies, strict=True)
    return [len(expected) / len(reply) if expected in reply else 0.0 for expected, reply in pairs]


def train_with_trl(config: GRPOConfig, rows: list[dict[str, Any]], directory: Path) -> float:
    """Save the trained model in `directory`, and return its mean training reward."""
    import trl
    from datasets import Dataset

    from rlhf.runtime.devices import get_compute_dtype, get_default_device

    device, step_count = get_default_device(), config.episodes // config.batch_size
    arguments = trl.GRPOConfig(
        str(directory),
        per_device_train_batch_size=config.num_generations,
        gradient_accumulation_steps=config.batch_size // config.num_generations,
        num_generations=config.num_generations,
        max_completion_length=config.max_new_tokens,
        max_steps=step_count,
        learning_rate=config.peak_learning_rate,
        warmup_steps=round(config.warmup_ratio * step_count),
        beta=config.beta,
        seed=config.seed,
        use_cpu=device.type == "cpu",
        bf16=get_compute_dtype(device).itemsize == 2,
        activation_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = trl.GRPOTrainer(config.model, score_extraction, arguments, Dataset.from_list(rows))
    trainer.train()
    trainer.save_model(str(directory))
    return fmean(line["reward"] for line in trainer.state.log_history if "reward" in line)


def run_extraction(config: ExtractionConfig) -> dict[str, Any]:
    rows = create_rows(TOPICS, TRAINING_ROW_COUNT)
    with RunDirectory(config) as run:
        grpo = GRPOConfig(
            data=rows,
            eval_data=create_rows(HELD_OUT_TOPICS, HELD_OUT_ROW_COUNT),
            eval_prompts=HELD_OUT_ROW_COUNT,
            reward=score_extraction,
            episodes=config.episodes,
            max_new_tokens=24,
            seed=config.seed,
            out=run.directory / "grpo",
            resume=(run.directory / "grpo" / "config.json").exists(),
        )
        if config.trainer == "ours":
            summary = train_grpo(grpo)
            lines = read_metrics(grpo.out)
            training_reward = fmean(line["reward"] for line in lines if "reward" in line)
        else:
            model = run.directory / "trl"
            training_reward = train_with_trl(grpo, rows, model)
            summary = train_grpo(replace(grpo, model=str(model), episodes=8, learning_rate=0))
            summary |= {"reward_before": None, "kl": None}
        names = "reward_before", "reward_after", "reward_after_interval", "kl", "finished"
        return run.finish(training_reward=training_reward, **{x: summary[x] for x in names})


if __name__ == "__main__":
    launch(run_extraction, ExtractionConfig(out=Path("runs/grpo_extraction")))
