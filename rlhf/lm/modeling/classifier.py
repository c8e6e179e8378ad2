"""Running any sequence classifier through its own `forward`, on padded batches."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.data.prompt_tokenizer import PromptTokenizer, Usage
from rlhf.lm.modeling import hub, loading
from rlhf.lm.modeling.architectures import (
    get_classifier_class,
    get_output_layer,
    get_position_limit,
    is_classifier,
    is_decoder,
)
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.pair_tokenizer import PairTokenizer
from rlhf.lm.packing.microbatches import get_inference_token_budget
from rlhf.runtime.devices import autocast, get_compute_dtype

DEFAULT_ENCODER_LENGTH = 512
MAX_PADDING_FRACTION = 0.25

type Row = tuple[list[int], list[int]]
"""The token ids of a prompt and of one response."""


class SequenceClassifier:
    """A classifier with the tokenizer that renders its input.

    Args:
        name: A hub name, or a model, run or adapter directory.
        options: How the input is rendered.
        frozen: See `loading.load_model`.
        scalar_head: See `loading.load_model`.
        lora: See `loading.load_model`.
        layer_count: See `loading.load_model`.
    """

    def __init__(
        self,
        name: str,
        options: RenderOptions | None,
        frozen: bool,
        scalar_head: bool = False,
        lora: LoraOptions | None = None,
        layer_count: int | None = None,
    ) -> None:
        config, options = hub.load_config(name), options or RenderOptions()
        with hub.handle_load_errors(name):
            model_class = get_classifier_class(config)
        self.model = loading.load_model(
            model_class, name, frozen, scalar_head=scalar_head, lora=lora, layer_count=layer_count
        )
        self.prompt_tokenizer: PromptTokenizer | PairTokenizer
        if is_decoder(config) and scalar_head:
            usage: Usage = (
                "pretrained_reward_model" if is_classifier(config) else "new_reward_model"
            )
            self.prompt_tokenizer = PromptTokenizer.load(name, options, usage)
        elif (tokenizer := hub.load_tokenizer(name)).chat_template and tokenizer.eos_token:
            self.prompt_tokenizer = PromptTokenizer.load(name, options, "pretrained_reward_model")
        else:
            # A model with one output is a cross-encoder. One with labels classifies a single text.
            joins_strings = not scalar_head and options.prompt_format != "chat"
            model_limit = get_position_limit(self.model) or DEFAULT_ENCODER_LENGTH
            limit = min(options.max_length or model_limit, model_limit, tokenizer.model_max_length)
            self.prompt_tokenizer = PairTokenizer(tokenizer, limit, joins_strings)

    def compute_logits(self, groups: Sequence[TokenizedGroup]) -> Tensor:
        """Return the float32 logits of the R responses in `groups`, in order: [R, labels]."""
        rows = [(group.prompt, response) for group in groups for response in group.responses]
        lengths = [len(prompt) + len(response) for prompt, response in rows]
        order = sorted(range(len(rows)), key=lengths.__getitem__, reverse=True)
        batches = _split_by_length(order, lengths) if self._can_pad else ([row] for row in order)
        logits = torch.cat(
            [self._compute_batch_logits([rows[index] for index in batch]) for batch in batches]
        )
        return logits[torch.tensor(order, device=logits.device).argsort()].float()

    def _compute_batch_logits(self, rows: Sequence[Row]) -> Tensor:
        sequences = [prompt + response for prompt, response in rows]
        inputs = {
            "input_ids": self._pad_rows(sequences, self._pad_token_id or 0),
            "attention_mask": self._pad_rows([[1] * len(ids) for ids in sequences], 0),
        }
        if isinstance(tokenizer := self.prompt_tokenizer, PairTokenizer):
            types = [tokenizer.get_token_type_ids(*map(len, row)) for row in rows]
            if None not in types:
                inputs["token_type_ids"] = self._pad_rows([ids or [] for ids in types], 0)
        return self.model(**inputs).logits

    def _pad_rows(self, rows: Sequence[list[int]], value: int) -> Tensor:
        width = max(1, *map(len, rows))
        padded = [row + [value] * (width - len(row)) for row in rows]
        return torch.tensor(padded, device=self.model.device)

    @property
    def _pad_token_id(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "pad_token_id", None)

    @cached_property
    def _can_pad(self) -> bool:
        """Whether right padding leaves the output unchanged. In FNet and XLNet it does not."""
        if self._pad_token_id is None or self.model.config.is_encoder_decoder:
            return False
        if is_decoder(self.model.config):
            return True
        short: Row = [], [5, 6, 7, 8]
        long: Row = [], list(range(5, 17))
        features: list[Any] = []  # A new head's logits are all zero, so its inputs are compared.
        hook = get_output_layer(self.model).register_forward_pre_hook(
            lambda _, inputs: features.append(inputs[0][0].float())
        )
        with hook, torch.no_grad(), autocast(self.model.device):
            self._compute_batch_logits([short])
            self._compute_batch_logits([short, long])
        tolerance = 1e-4 if get_compute_dtype(self.model.device) == torch.float32 else 3e-2
        return bool((features[0] - features[1]).norm() <= tolerance * features[0].norm())


def _split_by_length(order: Sequence[int], lengths: Sequence[int]) -> Iterator[list[int]]:
    """Split row indices, longest row first, into batches with little padding."""
    token_budget = get_inference_token_budget()
    batch: list[int] = []
    for index in order:
        width = lengths[batch[0]] if batch else 0
        is_full = width * (len(batch) + 1) > token_budget
        if is_full or lengths[index] < (1 - MAX_PADDING_FRACTION) * width:
            yield batch
            batch = []
        batch.append(index)
    yield batch
