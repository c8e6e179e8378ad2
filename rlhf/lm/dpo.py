"""Direct preference optimization (Rafailov et al. 2023).

It is the Bradley-Terry loss with `beta * (log pi - log pi_ref)` as a response's score, so, unlike
the paper's, it takes ties, soft labels and rankings.
"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.config import DPOConfig
from rlhf.lm.data.datasets import TokenizedPreference, TokenizedPrompt, tokenize_preferences
from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.generation.responses import generate_responses
from rlhf.lm.modeling import fsdp
from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.lm.modeling.policy import CausalLMPolicy, get_response_lengths
from rlhf.lm.packing.layout import copy_to_device
from rlhf.lm.training.evaluation import compute_mean_kl
from rlhf.lm.training.jobs import finish_job, prepare_run, read_records, tokenize_split
from rlhf.lm.training.offline import train_offline
from rlhf.lm.training.preference_objective import PreferenceObjective
from rlhf.lm.training.sample_log import format_samples, save_samples
from rlhf_data import InputError

SAMPLED_PROMPT_COUNT = 64


def create_dpo_objective(
    policy: CausalLMPolicy, config: DPOConfig, reference: CausalLMPolicy | None = None
) -> PreferenceObjective:
    """Return DPO's objective.

    Args:
        policy: The model to train.
        config: Gives `beta`, `length_normalize`, `noise` and `sft_weight`.
        reference: A frozen model with the same vocabulary. By default, `policy` before training.
    """

    def score_groups(groups: Sequence[TokenizedGroup]) -> Tensor:
        with torch.no_grad(), nullcontext(reference) if reference else policy.reference() as frozen:
            reference_log_probs = frozen.compute_sequence_log_probs(groups)
        statistics = policy.compute_token_statistics(groups, with_entropy=True)
        assert statistics.entropy is not None
        lengths = get_response_lengths(groups)
        log_probs = torch.stack([x.sum() for x in statistics.log_probs.split(lengths)])
        entropy = torch.stack([x.mean() for x in statistics.entropy.split(lengths)])
        scores = config.beta * (log_probs - reference_log_probs)
        if config.length_normalize:
            scores = scores / copy_to_device(lengths, scores.device)
        return torch.stack([scores, log_probs, entropy], dim=1)

    return PreferenceObjective(policy.model, score_groups, config.noise, config.sft_weight)


def train_dpo(config: DPOConfig) -> dict[str, Any]:
    """Fine-tune a policy directly on choices, ties, soft labels and rankings.

    Args:
        config: The flags of the `lm_dpo` recipe.

    Returns:
        The run's summary.
    """
    config, run = prepare_run(config)
    if summary := run.load_summary():
        return summary
    reader, rows = read_records(config, run)
    options = config.get_render_options(run.start_date)
    policy = CausalLMPolicy(config.model, options, lora=config.lora_options)
    reference = _load_reference(config.reference_model, policy) if config.reference_model else None
    tokenize = partial(
        tokenize_preferences,
        tokenize=policy.prompt_tokenizer.tokenize_for_policy,
        truncation_counts=policy.prompt_tokenizer.truncation_counts,
    )
    data = tokenize_split(reader, rows, policy.prompt_tokenizer, tokenize)
    max_new_tokens = policy.prompt_tokenizer.resolve_max_new_tokens(config.max_new_tokens)
    policy.prepare_for_training(config.lora_options, keep_reference=reference is None)
    objective = create_dpo_objective(policy, config, reference)
    with run:
        data.register_inputs(run, config)
        if config.reference_model:
            run.check_input_fingerprints(reference=get_model_fingerprint(config.reference_model))
        results: dict[str, Any] = {"accuracy": None, "kl": None, "finished": None}
        results |= train_offline(objective, data.training, data.held_out, config, run)
        if prompts := _select_prompts(policy, data.held_out, max_new_tokens):
            torch.manual_seed(config.seed)
            with fsdp.unshard_parameters(policy.model):
                output = generate_responses(policy, prompts, max_new_tokens)
                results["kl"] = compute_mean_kl(policy, output.groups, reference=reference)
            results["finished"] = output.finished_fraction
            save_samples(run, format_samples(prompts, output.flat_responses, {}))
        policy.save(run.directory / "model")
        return finish_job(run, results | data.summary)


def _load_reference(name: str, policy: CausalLMPolicy) -> CausalLMPolicy:
    reference = CausalLMPolicy(name, frozen=True)
    vocabularies = [x.prompt_tokenizer.tokenizer.get_vocab() for x in (policy, reference)]
    if vocabularies[0] != vocabularies[1]:
        raise InputError(f"--reference-model {name} has another vocabulary than --model")
    return reference


def _select_prompts(
    policy: CausalLMPolicy, held_out: Sequence[TokenizedPreference], max_new_tokens: int
) -> list[TokenizedPrompt]:
    """Return the first held-out prompts that leave room for a sample."""
    prompts = []
    for element in held_out[:SAMPLED_PROMPT_COUNT]:
        with suppress(UnusableRowError):
            token_ids = policy.prompt_tokenizer.tokenize_prompt(element.prompt, max_new_tokens)
            prompts.append(TokenizedPrompt(element.prompt, token_ids, {}))
    return prompts
