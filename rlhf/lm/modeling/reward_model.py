"""A language model with a scalar head."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.modeling import hub, loading
from rlhf.lm.modeling.architectures import get_head_modules, is_classifier, is_decoder
from rlhf.lm.modeling.classifier import SequenceClassifier
from rlhf.lm.modeling.export import export_model
from rlhf.lm.modeling.lora import add_adapters
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.packing.batches import (
    Float32UpcastMode,
    PositionSelector,
    compute_hidden_states,
    create_batch_runner,
)
from rlhf.lm.packing.microbatches import register_trainable_model
from rlhf.runtime.devices import autocast, get_compute_dtype

CENTER_CONFIG_KEY = "reward_centre"
"""A stored format: exported models have this spelling."""
MEAN_HEAD_CONFIG_KEY = "reward_mean_head"


class RewardModel(SequenceClassifier):
    """Gives the scores of `AutoModelForSequenceClassification` with one label.

    A decoder is read at its last token that is not its config's pad token, on packed batches. An
    encoder reads the prompt and the response as a pair. A decoder's config may also hold a
    `mean_head`, whose term transformers does not add.

    Args:
        name: A reward model; or a causal model, encoder or classifier with several labels, which
            gets a head whose scores are all zero.
        options: How the input is rendered.
        frozen: Load for inference only, in bfloat16 where the hardware has it.
        lora: What `prepare_for_training` will receive. It lowers the device's peak memory.
        layer_count: See `loading.load_model`.
    """

    def __init__(
        self,
        name: str,
        options: RenderOptions | None = None,
        frozen: bool = False,
        lora: LoraOptions | None = None,
        layer_count: int | None = None,
    ) -> None:
        config = hub.load_config(name)
        is_causal = is_decoder(config)
        super().__init__(
            name, options, frozen, scalar_head=True, lora=lora, layer_count=layer_count
        )
        if is_causal and not (is_classifier(config) and config.num_labels == 1):
            pad_token_id = self.prompt_tokenizer.tokenizer.pad_token_id
            self.model.config.get_text_config().pad_token_id = pad_token_id
        has_token_head = is_causal and isinstance(getattr(self.model, "score", None), nn.Linear)
        self.runner = create_batch_runner(self.model) if has_token_head else None
        """None if the model scores only whole sequences, as an encoder does."""
        self.adapters: Any = None
        weights = getattr(self.model.config, MEAN_HEAD_CONFIG_KEY, None)
        self.mean_head = torch.tensor(weights, device=self.model.device) if weights else None
        """Constant weights [D] on the mean state of a response's tokens."""

    @property
    def center(self) -> float:
        """The mean score after training. The stock head has no bias, so the config stores it."""
        return float(getattr(self.model.config, CENTER_CONFIG_KEY, 0.0))

    @property
    def head_parameters(self) -> list[Tensor]:
        """The parameters of the layers after the backbone."""
        modules = get_head_modules(self.model).values()
        return [parameter for module in modules for parameter in module.parameters()]

    def compute_scores(self, groups: Sequence[TokenizedGroup], exact: bool = False) -> Tensor:
        """Return the score of every response, in order: [R].

        Args:
            groups: Results of `prompt_tokenizer.tokenize_for_scoring`.
            exact: Compute in float32, so that a score does not depend on the batch.
        """
        if self.runner:
            if self.mean_head is None:
                return self.compute_token_scores(groups, self._select_last_token, exact)
            mean_states, last_states = self.compute_pooled_states(groups, exact).unbind(1)
            return self.model.score(last_states).squeeze(-1) + mean_states @ self.mean_head
        with self._select_precision(exact):
            return self.compute_logits(groups).squeeze(-1)

    def compute_token_scores(
        self, groups: Sequence[TokenizedGroup], select: PositionSelector, exact: bool = False
    ) -> Tensor:
        """Return a decoder's head output at the positions of `groups` that `select` returns.

        `exact` is as for `compute_scores`.
        """
        scores: Tensor = self.model.score(self._compute_states(groups, select, exact))
        return scores.squeeze(-1)

    def compute_pooled_states(
        self, groups: Sequence[TokenizedGroup], exact: bool = False
    ) -> Tensor:
        """Return each response's mean hidden state, then its last token's: [R, 2, D].

        `groups` and `exact` are as for `compute_scores`. The model must be a decoder.
        """

        def select_positions(group: TokenizedGroup, response: list[int]) -> list[int]:
            last_position = self._select_last_token(group, response)
            return _select_response_positions(group, response) + last_position

        lengths = [max(len(response), 1) + 1 for group in groups for response in group.responses]
        blocks = self._compute_states(groups, select_positions, exact).split(lengths)
        return torch.stack([torch.stack([states[:-1].mean(0), states[-1]]) for states in blocks])

    def set_heads(self, mean_weights: Tensor, last_weights: Tensor) -> None:
        """Score a decoder's pooled states by `mean_weights` [D] and `last_weights` [D]."""
        self.model.score.weight.data.copy_(last_weights[None])
        self.mean_head = mean_weights.to(self.model.device)
        setattr(self.model.config, MEAN_HEAD_CONFIG_KEY, mean_weights.tolist())

    def prepare_for_training(self, lora: LoraOptions | None) -> None:
        """Make the head and the adapters trainable or, if `lora` is None, every weight."""
        if lora:
            head = get_head_modules(self.model)
            self.adapters = add_adapters(self.model, lora, excluded_modules=head)
            for module in head.values():
                module.float().requires_grad_(True)
        else:
            loading.prepare_all_weights(self.model, bool(self.runner and self.runner.packed))
        register_trainable_model(self.model)

    def save(self, directory: Path, center: float) -> None:
        """Export the model to `directory`. `center` is the mean score, which PPO subtracts."""
        setattr(self.model.config, CENTER_CONFIG_KEY, center)
        export_model(self.model, self.adapters, self.prompt_tokenizer, directory)

    def _compute_states(
        self, groups: Sequence[TokenizedGroup], select: PositionSelector, exact: bool
    ) -> Tensor:
        assert self.runner, "an encoder has no score for a position"
        forward = partial(compute_hidden_states, self.model)
        with self._select_precision(exact):
            (states,) = self.runner.compute_outputs(forward, groups, select)
        return states.float()

    def _select_precision(self, exact: bool) -> AbstractContextManager[Any]:
        if not exact:
            return autocast(self.model.device)
        is_float32 = get_compute_dtype(self.model.device) == torch.float32
        return nullcontext() if is_float32 else Float32UpcastMode()  # Frozen matrices are bfloat16.

    def _select_last_token(self, group: TokenizedGroup, response: list[int]) -> list[int]:
        ids, pad_token_id = group.prompt + response, self._pad_token_id
        indices = reversed(range(len(ids)))
        return [next((index for index in indices if ids[index] != pad_token_id), 0)]


def _select_response_positions(group: TokenizedGroup, response: list[int]) -> list[int]:
    """An empty response is read at the last token of its prompt."""
    end = len(group.prompt) + len(response)
    return list(range(end - max(len(response), 1), end))
