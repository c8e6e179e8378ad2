"""A disk cache of a judge's hidden states, keyed by the content of the model and of the prompt."""

import json
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Protocol, runtime_checkable

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from rlhf.judging.interface import JudgeLogits, JudgePrompt, LabelScorer
from rlhf_data import InputError
from rlhf_data.files import atomic_write

FEATURE_DEPTHS = (3 / 8, 4 / 8, 5 / 8, 6 / 8, 7 / 8, 1)
"""The layers whose hidden states a head may read, as fractions of the model's depth."""

type Features = dict[str, Tensor]
"""The `log_probs` [2] of a prompt's labels, and the `hidden_states` [L, D] that precede them."""


@runtime_checkable
class FeatureJudge(LabelScorer, Protocol):
    """A judge that exposes hidden states."""

    @property
    def feature_layers(self) -> Sequence[int | str]:
        """The name of each of the L layers. A number is a depth, counted in blocks from 1."""
        ...

    def compute_features(self, prompts: Sequence[JudgePrompt]) -> list[Features]:
        """Return the `Features` of each of `prompts`, at the layers `feature_layers`."""
        ...


class FeatureCache:
    """Keeps the features of `judge` in `directory`, in one safetensors file for each prompt.

    `fingerprint` identifies the content of the judge's model.
    """

    def __init__(self, judge: FeatureJudge, directory: Path, fingerprint: list[object]) -> None:
        self.judge, self.directory = judge, directory
        self._judge_key = repr([fingerprint, judge.feature_layers])

    def get_features(self, prompts: Sequence[JudgePrompt]) -> list[Features]:
        """Return the features of `prompts`, after computing and saving those that are missing."""
        missing = [p for p in dict.fromkeys(prompts) if not self._get_path(p).exists()]
        for prompt, features in zip(missing, self.judge.compute_features(missing), strict=True):
            with atomic_write(self._get_path(prompt)) as temporary_path:
                temporary_path.write_bytes(save(features))
        return [_load_features(self._get_path(prompt)) for prompt in prompts]

    def _get_path(self, prompt: JudgePrompt) -> Path:
        image_hashes = [sha256(image).hexdigest() for image in prompt.images]
        key = json.dumps(
            [self._judge_key, prompt.body, prompt.ending, prompt.labels, *image_hashes]
        )
        return self.directory / f"{sha256(key.encode()).hexdigest()}.safetensors"


def select_feature_layers(layer_count: int) -> list[int]:
    """Return the depths, counted from 1, of `FEATURE_DEPTHS` in a model of `layer_count` blocks."""
    return sorted({max(1, round(depth * layer_count)) for depth in FEATURE_DEPTHS})


def convert_to_logits(log_probs: Tensor) -> JudgeLogits:
    """Return the logits and the total probability of two labels, given their `log_probs` [2]."""
    first, second = log_probs.tolist()
    return JudgeLogits((first, second), log_probs.exp().sum().item())


def _load_features(path: Path) -> Features:
    try:
        return load(path.read_bytes())
    except SafetensorError as error:
        raise InputError(f"the cache file {path} is corrupt ({error}): delete it") from error
