"""Supervised fine-tuning. The loss covers every assistant turn and the token that ends it."""

from functools import partial
from typing import Any

from rlhf.lm.config import SFTConfig
from rlhf.lm.data.datasets import tokenize_demonstrations
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.training.jobs import finish_job, prepare_run, read_records, tokenize_split
from rlhf.lm.training.language_modeling import LanguageModelingObjective
from rlhf.lm.training.offline import train_offline


def train_sft(config: SFTConfig) -> dict[str, Any]:
    """Fine-tune on demonstrations, plain text, or the winner of each preference.

    Args:
        config: The flags of the `lm_sft` recipe.

    Returns:
        The run's summary.
    """
    config, run = prepare_run(config)
    if summary := run.load_summary():
        return summary
    reader, rows = read_records(config, run)
    options = config.get_render_options(run.start_date)
    policy = CausalLMPolicy(config.model, options, lora=config.lora_options)
    tokenize = partial(tokenize_demonstrations, prompt_tokenizer=policy.prompt_tokenizer)
    data = tokenize_split(reader, rows, policy.prompt_tokenizer, tokenize)
    objective = LanguageModelingObjective(policy)
    loss_before = objective.evaluate(data.held_out).metrics["loss"] if data.held_out else None
    policy.prepare_for_training(config.lora_options, keep_reference=False)
    with run:
        data.register_inputs(run, config)
        results = train_offline(objective, data.training, data.held_out, config, run)
        policy.save(run.directory / "model")
        return finish_job(run, {"loss_before": loss_before, "loss": None} | results | data.summary)
