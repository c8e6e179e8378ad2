"""Reward models and classifiers as rewards. Each reads text through its own tokenizer."""

from collections import Counter
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import torch

from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.modeling.classifier import SequenceClassifier
from rlhf.lm.modeling.hub import load_config
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.packing.microbatches import compute_in_microbatches
from rlhf.lm.rewards.interface import Reward, RewardBatch
from rlhf.runtime.devices import autocast
from rlhf_data import InputError, Prompt, Response
from rlhf_data.records import format_response

MULTI_LABEL = "multi_label_classification"


class ModelReward(Reward):
    model: SequenceClassifier

    @property
    def truncation_counts(self) -> Counter[str]:
        return self.model.prompt_tokenizer.truncation_counts

    def check_prompt(self, prompt: Prompt) -> None:
        counts = self.truncation_counts.copy()
        try:
            self._tokenize_row(prompt, Response("a"))
        except UnusableRowError as error:
            raise UnusableRowError(f"for the reward model, {error}") from error
        self.truncation_counts.clear()
        self.truncation_counts.update(counts)

    def _tokenize_rows(self, batch: RewardBatch) -> list[TokenizedGroup]:
        return list(map(self._tokenize_row, batch.prompts, batch.responses, strict=True))

    def _tokenize_row(self, prompt: Prompt, response: Response) -> TokenizedGroup:
        """Truncate the row by its own length, so that its score does not depend on other rows."""
        tokenize = partial(self.model.prompt_tokenizer.tokenize_for_scoring, prompt, force_fit=True)
        try:
            return tokenize([response])
        except UnusableRowError:  # A template with no tool calls gets a sampled one as text.
            return tokenize([format_response(response)])


class ScalarHeadReward(ModelReward):
    """A model with one output. A decoder computes a prompt once for its consecutive responses."""

    model: RewardModel

    def __init__(self, name: str, exact: bool, options: RenderOptions | None = None) -> None:
        """Load the model `name`, to render with `options` and to run in float32 if `exact`."""
        self.name, self.exact = name, exact
        self.model = RewardModel(name, options, frozen=not exact)

    @property
    def center(self) -> float:
        return self.model.center

    def score_batch(self, batch: RewardBatch) -> list[float]:
        score = partial(self.model.compute_scores, exact=self.exact)
        return compute_in_microbatches(score, self._tokenize_groups(batch)).tolist()

    def _tokenize_groups(self, batch: RewardBatch) -> list[TokenizedGroup]:
        return _merge_shared_prompts(self._tokenize_rows(batch))


class ClassifierReward(ModelReward):
    """A classifier with several labels. The score is the log-odds of one label."""

    def __init__(
        self, name: str, label: str | None, exact: bool, options: RenderOptions | None = None
    ) -> None:
        """Load the classifier.

        Args:
            name: A hub name, or a model, run or adapter directory.
            label: The label to reward. None selects the second of two.
            exact: Run in float32, even on hardware that has bfloat16.
            options: How the input is rendered.
        """
        self.name, self.exact = name, exact
        self._label_index = _get_label_index(load_config(name), label)
        self.model = SequenceClassifier(name, options, frozen=not exact)

    @torch.no_grad()
    def score_batch(self, batch: RewardBatch) -> list[float]:
        with nullcontext() if self.exact else autocast(self.model.model.device):
            logits = self.model.compute_logits(self._tokenize_rows(batch))
        other_indices = [index for index in range(logits.shape[1]) if index != self._label_index]
        # With independent labels, each logit already is a log-odds.
        if not other_indices or self.model.model.config.problem_type == MULTI_LABEL:
            return logits[:, self._label_index].tolist()
        return (logits[:, self._label_index] - logits[:, other_indices].logsumexp(1)).tolist()


def _merge_shared_prompts(rows: list[TokenizedGroup]) -> list[TokenizedGroup]:
    return [
        TokenizedGroup(prompt, [row.responses[0] for row in shared])
        for prompt, shared in groupby(rows, lambda row: row.prompt)
    ]


def _get_label_index(config: Any, label: str | None) -> int:
    indices = {name: index for index, name in config.id2label.items()}
    if label is None and len(indices) <= 2:
        return len(indices) - 1
    if label not in indices:
        raise InputError(f"choose the label to reward with --reward-label: {', '.join(indices)}")
    return int(indices[label])
