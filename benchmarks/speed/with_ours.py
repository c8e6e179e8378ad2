"""This library's side, through the Python API, with each job's defaults."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from gpu_workloads import save_random_model
from harness import IS_CUDA, StepTimer, run_case
from inputs import read_rows, score_length, write_rows

from rlhf import lm
from rlhf.lm.generation.sampling import generate_tokens
from rlhf.lm.judge import labelling
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.precision import get_inner_layers
from rlhf.lm.packing.batches import BatchRunner
from rlhf.runs.directory import RunDirectory

RUN_DIRECTORY = Path("run")
TRAINING_FLAGS = {"out": RUN_DIRECTORY, "held_out": 0}


@contextmanager
def record_logged_steps(
    timer: StepTimer, get_completed: Callable[[dict[str, Any]], float]
) -> Iterator[None]:
    """Start `timer` when the job opens its run directory, and record each line that it logs."""
    enter_run, log_metrics = RunDirectory.__enter__, RunDirectory.log

    def enter_and_record(run: RunDirectory) -> RunDirectory:
        timer.record(0)
        return enter_run(run)

    def log_and_record(run: RunDirectory, **metrics: Any) -> None:
        log_metrics(run, **metrics)
        timer.record(get_completed(metrics))

    with patch.multiple(RunDirectory, __enter__=enter_and_record, log=log_and_record):
        yield


@contextmanager
def count_flops(timer: StepTimer) -> Iterator[None]:
    """Count the weight matrices' arithmetic, which excludes attention and recomputation."""
    run_batch, weight_counts = BatchRunner.compute_outputs, {}

    def run_and_count(runner: BatchRunner, forward: Any, *args: Any) -> Any:
        model = runner.model
        if model not in weight_counts:
            sizes = {name: x.weight.numel() for name, x in get_inner_layers(model).items()}
            last_mlp = f".{model.config.num_hidden_layers - 1}.mlp."
            output_count = sum(size for name, size in sizes.items() if last_mlp in name)
            head = model.get_output_embeddings()
            head_count = 0 if head is None else head.weight.numel()
            weight_counts[model] = sum(sizes.values()) - output_count, output_count + head_count
        token_weights, output_weights = weight_counts[model]

        def forward_and_count(inputs: dict[str, Any], indices: torch.Tensor) -> Any:
            products = token_weights * inputs["input_ids"].numel() + output_weights * len(indices)
            timer.flops += (6 if torch.is_grad_enabled() else 2) * products
            return forward(inputs, indices)

        return run_batch(runner, forward_and_count, *args)

    with patch.object(BatchRunner, "compute_outputs", run_and_count):
        yield


def time_offline_job(timer: StepTimer, train: Callable[[Any], Any], config: Any) -> None:
    """The unit of work is a comparison, or for SFT a demonstration."""
    rows = read_rows(config.data[0])
    unit_count = sum(len(row["comparisons"]) if "comparisons" in row else 1 for row in rows)
    step_count = math.ceil(len(rows) / config.batch_size)
    with (
        record_logged_steps(timer, lambda x: x["step"] * unit_count / step_count),
        count_flops(timer),
    ):
        train(config)


def time_reward(timer: StepTimer, **flags: Any) -> None:
    time_offline_job(timer, lm.train_reward_model, lm.RewardConfig(**TRAINING_FLAGS, **flags))


def time_dpo(timer: StepTimer, **flags: Any) -> None:
    time_offline_job(timer, lm.train_dpo, lm.DPOConfig(**TRAINING_FLAGS, **flags))


def time_sft(timer: StepTimer, **flags: Any) -> None:
    time_offline_job(timer, lm.train_sft, lm.SFTConfig(**TRAINING_FLAGS, **flags))


def time_limited_lora_dpo(
    timer: StepTimer, model: str, data: str, shape: str, memory_gib: float, batch_size: int
) -> dict[str, float]:
    """Train four steps on a new model of `shape`, with torch's allocator capped at `memory_gib`."""
    save_random_model(Path("model"), model, shape)
    write_rows(Path("data.jsonl"), read_rows(data)[: 4 * batch_size])
    if IS_CUDA:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.set_per_process_memory_fraction(
            memory_gib * 2**30 / torch.cuda.mem_get_info()[1]
        )
    flags = {"model": "model", "data": "data.jsonl", "batch_size": batch_size, "lora": True}
    with record_logged_steps(timer, lambda metrics: metrics["step"] * batch_size):
        lm.train_dpo(lm.DPOConfig(**TRAINING_FLAGS, **flags))
    return {"gib": torch.cuda.max_memory_allocated() / 2**30} if IS_CUDA else {}


def time_ppo(timer: StepTimer, **flags: Any) -> None:
    with record_logged_steps(timer, lambda metrics: metrics["episodes"]):
        lm.train_ppo(lm.PPOConfig(**TRAINING_FLAGS, **flags))


def time_grpo(timer: StepTimer, **flags: Any) -> None:
    def reward(prompts: list[Any], responses: list[str]) -> list[float]:
        return score_length(responses)

    with record_logged_steps(timer, lambda metrics: metrics["episodes"]):
        lm.train_grpo(lm.GRPOConfig(**TRAINING_FLAGS, reward=reward, **flags))


def time_sampling(
    timer: StepTimer, model: str, data: str, prompt_count: int, max_new_tokens: int
) -> None:
    """Two batches of eight responses to each prompt. The unit of work is a token."""
    policy, token_count = CausalLMPolicy(model, frozen=True), 0
    tokenize = policy.prompt_tokenizer.tokenize_prompt
    prompts = [
        tokenize(row["prompt"], max_new_tokens) for row in read_rows(data)[: 2 * prompt_count]
    ]
    timer.record(0)
    for batch in prompts[:prompt_count], prompts[prompt_count:]:
        groups = generate_tokens(policy, batch, torch.rand(len(batch), 8, max_new_tokens), 1.0)
        token_count += sum(len(response) for responses in groups for response in responses)
        timer.record(token_count)


def time_judge(timer: StepTimer, **flags: Any) -> None:
    """The unit of work is a pair, scored in both orders."""
    label_queries, batch_sizes = labelling.label, []

    def label_and_record(judge: Any, queries: Any, **options: Any) -> Any:
        if not batch_sizes:
            timer.record(0)
        results = list(label_queries(judge, queries, **options))
        batch_sizes.append(len(queries))
        timer.record(sum(batch_sizes))
        return results

    with patch.object(labelling, "label", label_and_record):
        lm.label_data(lm.LabelConfig(out=RUN_DIRECTORY, detailed=True, **flags))


def time_control(timer: StepTimer, config_name: str, tune: Any = (), **flags: Any) -> None:
    import rlhf_control

    tune = (*tune, "evaluation_episodes=1")
    config = getattr(rlhf_control, config_name)(out=RUN_DIRECTORY, tune=tune, **flags)
    with record_logged_steps(timer, lambda metrics: metrics["steps"]):
        rlhf_control.train(config)


def time_cheetah(timer: StepTimer, **flags: Any) -> None:
    time_control(timer, "MujocoConfig", task="cheetah", **flags)


def time_pong(timer: StepTimer, **flags: Any) -> None:
    time_control(timer, "AtariConfig", **flags)


if __name__ == "__main__":
    for name in lm.__all__:  # The public API imports lazily, and imports are not timed.
        getattr(lm, name)
    run_case(*(function for name, function in list(globals().items()) if name.startswith("time_")))
