"""From a config to a finished run, for the jobs that optimize rewards on the user's prompts."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch

from rlhf.lm.config import OnlineDataConfig, RewardedConfig
from rlhf.lm.data.datasets import TokenizedPrompt, tokenize_prompts
from rlhf.lm.data.rows import Row, RowReader, map_usable_rows, read_split
from rlhf.lm.generation.vllm_engine import VLLMEngine
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.rewards import WeightedRewards
from rlhf.lm.training.jobs import TokenizedSplit, tokenize_split
from rlhf.lm.training.online import OnlineAlgorithm, OnlineTask, OnlineTrainer
from rlhf.runs.directory import RunDirectory


def run_online_job(
    config: RewardedConfig,
    run: RunDirectory,
    create_algorithm: Callable[[CausalLMPolicy, WeightedRewards], OnlineAlgorithm],
    extra_inputs: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Validate the inputs, train, save the model, and return the summary.

    Args:
        config: The prompts, rewards and sampling settings.
        run: The run directory, not yet entered.
        create_algorithm: Prepares the policy for training, and returns what updates it.
        extra_inputs: Further inputs that must not change when the run resumes, by name.
    """
    rewards = WeightedRewards(
        config.reward,
        config.reward_weights,
        label=config.reward_label,
        rubric=config.rubric,
        options=config.get_reward_options(run.start_date),
    )
    policy, data, task = load_online_task(config, run, rewards)
    torch.manual_seed(config.seed)
    algorithm = create_algorithm(policy, rewards)
    with run:
        data.register_inputs(run, config)
        run.check_input_fingerprints(reward=rewards.fingerprints, **extra_inputs or {})
        results = OnlineTrainer(policy, algorithm, task, config, run).train()
        policy.save(run.directory / "model")
        return run.finish(**results, **data.summary, reward_cut=dict(rewards.truncation_counts))


def load_online_task(
    config: OnlineDataConfig, run: RunDirectory, rewards: WeightedRewards
) -> tuple[CausalLMPolicy, TokenizedSplit[TokenizedPrompt], OnlineTask]:
    """Return the policy, the prompts that it and `rewards` can read, and their task.

    Args:
        config: The model, the sources and the sampling settings.
        run: The run directory, which need not be entered.
        rewards: What the policy optimizes.
    """
    reader = RowReader(config.columns)
    read_rows = (
        reader.read_records if config.without_rater else partial(_read_prompts, reader, rewards)
    )
    rows = read_split(config, read_rows, run.is_legacy)
    for side in filter(None, rows):
        rewards.check_columns({name for row in side for name in row.columns})
    url = config.vllm_url
    engine = VLLMEngine(url, config.vllm_group_port, config.model) if url else None
    torch.manual_seed(config.seed)
    options = config.get_render_options(run.start_date)
    policy = CausalLMPolicy(config.model, options, lora=config.lora_options)
    tokenizer = policy.prompt_tokenizer
    max_new_tokens = tokenizer.resolve_max_new_tokens(config.max_new_tokens)

    def check_row(row: Row) -> Row:
        rewards.check_prompt(row.prompt)
        return row

    def tokenize_rows(rows: Sequence[Row]) -> list[TokenizedPrompt]:
        return tokenize_prompts(map_usable_rows(check_row, rows), tokenizer, max_new_tokens)

    data = tokenize_split(reader, rows, tokenizer, tokenize_rows)
    held_out = data.held_out[: config.eval_prompts]
    if engine:
        prompt_ids = [prompt.token_ids for prompt in (*data.training, *held_out)]
        engine.attach_policy(policy, prompt_ids, max_new_tokens)
    task = OnlineTask(
        data.training,
        held_out,
        rewards,
        max_new_tokens,
        engine=engine,
        max_importance_weight=config.max_importance_weight,
    )
    return policy, data, task


def _read_prompts(reader: RowReader, rewards: WeightedRewards, sources: Iterable[Any]) -> list[Row]:
    """Read prompts, with all their columns if a reward may take one that it does not require."""
    takes_any = rewards.accepts_all_columns or rewards.named_columns > rewards.required_columns
    return reader.read_prompts(sources, None if takes_any else rewards.required_columns)
