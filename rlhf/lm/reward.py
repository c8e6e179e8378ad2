"""Training a reward model (Ouyang et al. 2022, section 3.5).

Departures from the paper: ties and soft labels are kept, and a prompt is computed once for all its
responses. A new head starts at zero. With --head-only, the backbone is frozen.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from rlhf.lm.config import RewardConfig
from rlhf.lm.data.datasets import tokenize_preferences
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling import fsdp
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.training.jobs import finish_job, prepare_run, read_records, tokenize_split
from rlhf.lm.training.linear_probe import check_probe_inputs, fit_linear_probe, select_layer_count
from rlhf.lm.training.offline import train_offline
from rlhf.lm.training.preference_objective import PreferenceObjective

CENTERING_PROMPT_COUNT = 64


def create_reward_objective(reward: RewardModel, noise: float = 0.0) -> PreferenceObjective:
    """Return the objective that trains `reward` in mixed precision, and reports float32 results.

    `noise` is the probability of a uniformly random label.
    """

    def score_groups(groups: Sequence[TokenizedGroup], exact: bool = False) -> Tensor:
        return reward.compute_scores(groups, exact)[:, None]

    return PreferenceObjective(
        reward.model, score_groups, noise, final_scorer=partial(score_groups, exact=True)
    )


def train_reward_model(config: RewardConfig) -> dict[str, Any]:
    """Fit a scalar head and its backbone to choices, ties, soft labels and rankings.

    Args:
        config: The flags of the `lm_reward` recipe.

    Returns:
        The run's summary.
    """
    config, run = prepare_run(config)
    if summary := run.load_summary():
        return summary
    reader, rows = read_records(config, run)
    options = config.get_render_options(run.start_date)
    layer_count = select_layer_count(config.model) if config.head_only else None
    reward = RewardModel(config.model, options, lora=config.lora_options, layer_count=layer_count)
    tokenize = partial(
        tokenize_preferences,
        tokenize=reward.prompt_tokenizer.tokenize_for_scoring,
        truncation_counts=reward.prompt_tokenizer.truncation_counts,
    )
    data = tokenize_split(reader, rows, reward.prompt_tokenizer, tokenize)
    if config.head_only:
        check_probe_inputs(reward, data.training)
    else:
        reward.prepare_for_training(config.lora_options)
    objective = create_reward_objective(reward, config.noise)
    with run:
        data.register_inputs(run, config)
        if config.head_only:
            results = fit_linear_probe(reward, data.training, config.seed)
            if data.held_out:
                results |= objective.evaluate(data.held_out, is_final=True).metrics
        else:
            results = train_offline(
                objective, data.training, data.held_out, config, run, reward.head_parameters
            )
        if not data.held_out:
            with fsdp.unshard_parameters(reward.model):
                metrics = objective.evaluate(
                    data.training[:CENTERING_PROMPT_COUNT], is_final=True
                ).metrics
            results["mean_score"] = metrics["mean_score"]
        reward.save(run.directory / "model", results["mean_score"])
        return finish_job(run, {"accuracy": None} | results | data.summary)
