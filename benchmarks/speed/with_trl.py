"""TRL's trainers, with float32 weights under autocast, as this library trains.

With a `microbatch_size`, a trainer is tuned: no activation checkpointing, pairs sorted by length,
frozen models in bfloat16, eager attention on a CPU, and Liger's kernels if they are importable.
"""

import importlib.util
import random
from itertools import batched
from typing import Any

import trl
from datasets import Dataset
from harness import DTYPE, IS_CUDA, USES_BFLOAT16, StepTimer, run_case
from inputs import create_messages, read_rows, score_length
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    TrainerCallback,
)


def create_arguments(batch_size: int, microbatch_size: int | None) -> dict[str, Any]:
    arguments = {
        "output_dir": "trl",
        "use_cpu": not IS_CUDA,
        "bf16": USES_BFLOAT16,
        "num_train_epochs": 1,
        "save_strategy": "no",
        "report_to": "none",
        "per_device_train_batch_size": microbatch_size or batch_size,
    }
    tuning = {
        "gradient_accumulation_steps": batch_size // (microbatch_size or batch_size),
        "gradient_checkpointing": False,
        "activation_checkpointing": False,
        "use_liger_kernel": bool(importlib.util.find_spec("liger_kernel")),
    }
    return arguments | tuning if microbatch_size else arguments


def get_model_options(microbatch_size: int | None) -> dict[str, Any]:
    is_eager = microbatch_size and not IS_CUDA
    return {"dtype": "float32", "attn_implementation": "eager" if is_eager else "sdpa"}


def train_and_save(timer: StepTimer, trainer: Any, units_per_step: float) -> None:
    class TimerCallback(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            timer.record(state.global_step * units_per_step)

    trainer.add_callback(TimerCallback)
    timer.record(0)
    trainer.train()
    trainer.save_model()


def read_pairs(data: str) -> list[dict[str, Any]]:
    """TRL accepts no ties, so a tie is given a winner, which costs the same."""
    return [
        {
            "prompt": row["prompt"],
            "chosen": create_messages("assistant", row["responses"][i if p > 0.5 else j]),
            "rejected": create_messages("assistant", row["responses"][j if p > 0.5 else i]),
        }
        for row in read_rows(data)
        for i, j, p in row["comparisons"]
    ]


def sort_into_microbatches(pairs: list[dict[str, Any]], size: int) -> list[dict[str, Any]]:
    """Order `pairs` so that each microbatch needs little padding, and steps cost about the same."""

    def count_words(pair: dict[str, Any]) -> int:
        responses = pair["chosen"], pair["rejected"]
        return max(len(str(pair["prompt"] + response).split()) for response in responses)

    microbatches = list(batched(sorted(pairs, key=count_words), size, strict=True))
    random.Random(0).shuffle(microbatches)
    return [pair for microbatch in microbatches for pair in microbatch]


def prepare_pairs(
    data: str,
    max_length: int,
    batch_size: int = 8,
    microbatch_size: int | None = None,
    stride: int = 1,
    sorted_after_steps: int = 0,
) -> tuple[Dataset, dict[str, Any]]:
    """Return every `stride`-th pair, and the trainer's arguments.

    The first `sorted_after_steps` batches are left unsorted, so that the timed batches after them
    have the average length.
    """
    pairs, arguments = read_pairs(data)[::stride], create_arguments(batch_size, microbatch_size)
    if microbatch_size:
        start = sorted_after_steps * batch_size
        pairs[start:] = sort_into_microbatches(pairs[start:], microbatch_size)
        arguments["train_sampling_strategy"] = "sequential"
    options = {"max_length": max_length, "model_init_kwargs": get_model_options(microbatch_size)}
    return Dataset.from_list(pairs), arguments | options


def time_reward(timer: StepTimer, model: str, **flags: Any) -> None:
    dataset, arguments = prepare_pairs(**flags)
    trainer = trl.RewardTrainer(model, trl.RewardConfig(**arguments), train_dataset=dataset)
    train_and_save(timer, trainer, flags.get("batch_size", 8))


def time_dpo(timer: StepTimer, model: str, **flags: Any) -> None:
    dataset, arguments = prepare_pairs(**flags)
    is_tuned = "microbatch_size" in flags
    reference = AutoModelForCausalLM.from_pretrained(model, dtype=DTYPE) if is_tuned else None
    if reference and arguments["use_liger_kernel"]:
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama(model=reference, fused_linear_cross_entropy=False)
    trainer = trl.DPOTrainer(model, reference, trl.DPOConfig(**arguments), train_dataset=dataset)
    train_and_save(timer, trainer, flags.get("batch_size", 8))


def time_sft(
    timer: StepTimer, model: str, data: str, max_length: int, batch_size: int, microbatch_size: int
) -> None:
    """`batch_size` counts packed rows of `max_length`. The unit of work is a demonstration."""
    rows = read_rows(data)
    config = trl.SFTConfig(
        **create_arguments(batch_size, microbatch_size),
        model_init_kwargs=get_model_options(microbatch_size),
        max_length=max_length,
        packing=True,
        dataloader_drop_last=True,
    )
    trainer = trl.SFTTrainer(model, config, train_dataset=Dataset.from_list(rows))
    train_and_save(timer, trainer, batch_size * len(rows) / len(trainer.train_dataset))


def time_grpo(
    timer: StepTimer,
    model: str,
    data: str,
    episodes: int,
    batch_size: int,
    max_new_tokens: int,
    microbatch_size: int,
) -> None:
    def reward(completions: list[Any], **columns: Any) -> list[float]:
        return score_length([completion[0]["content"] for completion in completions])

    config = trl.GRPOConfig(
        **create_arguments(batch_size, microbatch_size),
        model_init_kwargs={"dtype": "float32"},
        max_steps=episodes // batch_size,
        max_completion_length=max_new_tokens,
    )
    trainer = trl.GRPOTrainer(model, reward, config, Dataset.from_list(read_rows(data)))
    train_and_save(timer, trainer, batch_size)


def time_ppo(
    timer: StepTimer,
    model: str,
    reward: str,
    data: str,
    episodes: int,
    batch_size: int,
    max_new_tokens: int,
    microbatch_size: int,
) -> None:
    """Needs TRL 1.12, the last release with PPO. The critic starts as the reward model."""
    from trl.experimental.ppo import PPOConfig, PPOTrainer

    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = [
        tokenizer(prompt)
        if isinstance(prompt := row["prompt"], str)
        else tokenizer.apply_chat_template(prompt, add_generation_prompt=True)
        for row in read_rows(data)
    ]
    dataset = Dataset.from_list([{"input_ids": prompt["input_ids"]} for prompt in prompts])
    config = PPOConfig(
        **create_arguments(batch_size, microbatch_size),
        total_episodes=episodes,
        local_rollout_forward_batch_size=batch_size,
        num_ppo_epochs=2,
        response_length=max_new_tokens,
        temperature=1.0,
        stop_token="eos",
        num_sample_generations=0,
    )
    dtypes = "float32", DTYPE
    policy, reference = (AutoModelForCausalLM.from_pretrained(model, dtype=x) for x in dtypes)
    critic, scorer = (
        AutoModelForSequenceClassification.from_pretrained(reward, dtype=x) for x in dtypes
    )
    trainer = PPOTrainer(config, tokenizer, policy, reference, scorer, dataset, critic)
    train_and_save(timer, trainer, batch_size)


if __name__ == "__main__":
    importlib.import_module("trl.trainer.sft_trainer")  # TRL imports lazily, and that is not timed.
    run_case(time_reward, time_dpo, time_sft, time_grpo, time_ppo)
