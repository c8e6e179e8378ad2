"""Best-of-n or DPO, from the reward model or the labels of a finished `lm_sentiment` run."""

import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from rlhf.launch import launch
from rlhf.lm.config import DPOConfig
from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.lm.dpo import train_dpo
from rlhf.lm.generation.responses import GenerationOutput, generate_responses
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.rewards import load_reward
from rlhf.lm.sentiment import SentimentConfig, load_gold_probability, split_review_prompts
from rlhf.lm.training.evaluation import compute_mean_kl
from rlhf.runs.config import PositiveFloat, RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import CONFIG
from rlhf.runs.saved_config import load_run_config, read_metadata
from rlhf_data import Prompt

PROMPT_COUNT, SAMPLE_COUNT = 128, 64


@dataclass(frozen=True, kw_only=True)
class BaselineConfig(RunConfig):
    source: Path = Path("runs/lm_sentiment")
    """The finished run."""
    dpo_beta: PositiveFloat | None = None
    """Train by DPO with this beta. Without it, best-of-n is measured."""


def measure_baseline(config: BaselineConfig) -> dict[str, Any]:
    source = load_run_config(config.source, SentimentConfig)
    is_legacy = read_metadata(config.source).legacy_config is not None
    _, prompts = split_review_prompts(source.seed, is_legacy)
    measure = _measure_dpo if config.dpo_beta else _measure_best_of_n
    with RunDirectory(config) as run:
        torch.manual_seed(config.seed)
        return run.finish(**measure(source, config, prompts))


def _measure_dpo(
    source: SentimentConfig, config: BaselineConfig, prompts: list[Prompt]
) -> dict[str, Any]:
    """DPO uses PPO's learning rate, and is evaluated on the same prompts."""
    directory = config.out / "dpo"
    train_dpo(
        DPOConfig(
            model=source.model,
            prompt_format=source.prompt_format,
            data=(str(source.out / "store"),),
            held_out=0,
            beta=config.dpo_beta,
            learning_rate=source.peak_learning_rate,
            seed=config.seed,
            out=directory,
            resume=(directory / CONFIG).exists(),
        )
    )
    policy, reference = (
        CausalLMPolicy(name, source.get_render_options(), frozen=True)
        for name in (str(directory), source.model)
    )
    output = _sample_responses(policy, source, prompts, 1)
    texts = [response.content for response in output.flat_responses]
    gold = load_gold_probability(source.gold)(prompts, texts)
    kl = compute_mean_kl(policy, output.groups, reference=reference)
    return {"gold_after": fmean(gold), "kl": kl}


def _measure_best_of_n(
    source: SentimentConfig, _: BaselineConfig, prompts: list[Prompt]
) -> dict[str, Any]:
    """The gold reward is the mean over all subsets of n samples, and the KL is its upper bound."""
    prompts = prompts[:PROMPT_COUNT]
    policy = CausalLMPolicy(source.model, source.get_render_options(), frozen=True)
    responses = _sample_responses(policy, source, prompts, SAMPLE_COUNT).flat_responses
    texts = [response.content for response in responses]
    repeated_prompts = [prompt for prompt in prompts for _ in range(SAMPLE_COUNT)]
    scores, gold = (
        np.reshape(reward(repeated_prompts, texts), (-1, SAMPLE_COUNT))
        for reward in (load_reward(str(source.out / "reward")), load_gold_probability(source.gold))
    )
    gold_by_rank = np.take_along_axis(gold, scores.argsort(axis=1), axis=1).mean(axis=0)
    sizes = [2**power for power in range(SAMPLE_COUNT.bit_length())]
    selection_probabilities = [
        [math.comb(rank, n - 1) / math.comb(SAMPLE_COUNT, n) for rank in range(SAMPLE_COUNT)]
        for n in sizes
    ]
    kls = [math.log(n) - (n - 1) / n for n in sizes]
    return {"n": sizes, "gold_after": (selection_probabilities @ gold_by_rank).tolist(), "kl": kls}


def _sample_responses(
    policy: CausalLMPolicy, source: SentimentConfig, prompts: list[Prompt], count: int
) -> GenerationOutput:
    tokenize, max_new_tokens = policy.prompt_tokenizer.tokenize_prompt, source.max_new_tokens
    tokenized = [TokenizedPrompt(text, tokenize(text, max_new_tokens), {}) for text in prompts]
    return generate_responses(policy, tokenized, max_new_tokens, count)


if __name__ == "__main__":
    launch(measure_baseline, BaselineConfig(out=Path("runs/sentiment_baselines")))
