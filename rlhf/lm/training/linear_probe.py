"""Fitting a reward model's linear heads on its frozen backbone.

It needs no backward pass through the backbone, and cannot distort the pretrained features.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from rlhf.judging.head import MIN_PROMPTS, fit_head
from rlhf.lm.data.datasets import TokenizedPreference
from rlhf.lm.modeling import hub
from rlhf.lm.modeling.architectures import is_classifier, is_decoder
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.training.evaluation import compute_distributed
from rlhf.runtime import distributed
from rlhf.runtime.console import create_progress_bar
from rlhf_data import InputError

DEPTH_FRACTION = 2 / 3
PROMPT_BATCH_SIZE = 64


def select_layer_count(name: str) -> int | None:
    """Return how many layers of the model `name` to keep, or None for all of them.

    A language model's last layers specialize in the next token, and predict preferences less well.
    """
    config = hub.load_config(name)
    if not is_decoder(config):
        raise InputError(f"--head-only needs a decoder, and {name} is a {config.model_type} model")
    text_config = config.get_text_config()
    # Layers that share keys and values are counted from the end, so removing any changes the rest.
    shared_layer_count = getattr(text_config, "num_kv_shared_layers", 0)
    if is_classifier(config) or shared_layer_count:
        return None
    return math.ceil(DEPTH_FRACTION * int(text_config.num_hidden_layers))


def check_probe_inputs(reward: RewardModel, training: Sequence[TokenizedPreference]) -> None:
    """Raise `InputError` if the heads of `reward` cannot be fitted to `training`."""
    if not reward.runner:
        raise InputError(f"--head-only does not support {type(reward.model).__name__}")
    if (count := len({element.cluster for element in training})) < MIN_PROMPTS:
        raise InputError(f"--head-only needs {MIN_PROMPTS} training prompts, and has {count}")


def fit_linear_probe(
    reward: RewardModel, training: Sequence[TokenizedPreference], seed: int
) -> dict[str, Any]:
    """Set the heads of `reward` to a regularized Bradley-Terry fit, and return summary entries.

    Args:
        reward: The model, whose backbone is not changed.
        training: The training data.
        seed: Seeds the folds that select the regularization and calibrate the scores.
    """
    groups, batches = [element.group for element in training], []
    with create_progress_bar(len(groups), "prompts") as progress_bar:
        for start in range(0, len(groups), PROMPT_BATCH_SIZE):
            batch = groups[start : start + PROMPT_BATCH_SIZE]
            batches.append(compute_distributed(reward.compute_pooled_states, batch))
            progress_bar.update(len(batch))
    head = fit_head(
        torch.cat(batches).flatten(1)[:, None].split([len(group.responses) for group in groups]),
        [element.comparisons for element in training],
        [element.cluster for element in training],
        seed,
    )
    if not head.has_signal:
        print("The features do not predict the labels significantly, so all scores are near equal.")
    weights = head.weights.float()
    distributed.broadcast_tensors([weights])
    reward.set_heads(*weights.chunk(2))
    accuracy = sum(head.outcomes) / len(head.outcomes) if head.outcomes else None
    return {"has_signal": head.has_signal, "cross_validated_accuracy": accuracy}
