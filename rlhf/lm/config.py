"""The flags of the language-model recipes. Importing this module does not import torch."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from os import PathLike
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field, PlainSerializer

from rlhf.lm.data.options import PromptFormat, RenderOptions
from rlhf.lm.modeling.options import LoraOptions
from rlhf.runs.config import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    RunConfig,
    UnitInterval,
)
from rlhf_data import InputError
from rlhf_data.sources import Columns

LORA_LEARNING_RATE_FACTOR = 10
Fraction = Annotated[float, Field(ge=0, lt=1)]


def get_source_name(source: Any) -> str:
    """Return the saved name of `source`: a data source or a reward, possibly a Python object."""
    if isinstance(source, str | PathLike):
        return str(source)
    return f"<{getattr(source, '__name__', type(source).__name__)}>"


Sources = Annotated[
    tuple[str, ...], PlainSerializer(lambda sources: list(map(get_source_name, sources)))
]
"""From Python, also one value alone, and objects in place of names: a `datasets.Dataset` or a list
of rows for data, and a callable for a reward."""


def _normalize_sources(config: object, *field_names: str) -> None:
    for name in field_names:
        value = getattr(config, name)
        is_several = isinstance(value, tuple | list) and not any(
            isinstance(item, Mapping) for item in value
        )
        sources = () if value is None else tuple(value) if is_several else (value,)
        object.__setattr__(config, name, sources)


def _check_vllm_url(url: str) -> None:
    if "@" in url or "?" in url:
        raise InputError("--vllm-url is saved with the run, so it cannot hold a password or query")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # An invalid port or IPv6 address.
        is_valid = False
    if not is_valid:
        raise InputError(f"--vllm-url must have the form http://HOST:PORT, not {url!r}")


@dataclass(frozen=True, kw_only=True)
class TemplateConfig:
    """The flags of every job and command that renders text for a model."""

    prompt_format: PromptFormat = "auto"
    """How a string prompt is rendered. chat: as a user message. text: joined to its response as it
    is. auto: as the model was trained, and as text if the string is already templated."""
    chat_template_kwargs: str = "{}"
    """Variables for the chat template, as a JSON object, such as '{"enable_thinking": false}'."""

    def __post_init__(self) -> None:
        value: object = self.chat_template_kwargs
        try:
            variables = json.loads(value) if isinstance(value, str) else value
        except ValueError:
            variables = None
        if not isinstance(variables, dict):
            raise InputError(f"--chat-template-kwargs must be a JSON object, not {value!r}")
        object.__setattr__(self, "chat_template_kwargs", json.dumps(variables, sort_keys=True))

    def get_render_options(self, template_date: date | None = None) -> RenderOptions:
        """Return the flags as options. Chat templates print `template_date` (default: today)."""
        return RenderOptions(
            prompt_format=self.prompt_format,
            chat_template_kwargs=json.loads(self.chat_template_kwargs),
            template_date=template_date,
        )


@dataclass(frozen=True, kw_only=True)
class RenderConfig(TemplateConfig):
    max_length: Annotated[int, Field(ge=2)] | None = None
    """Tokens in a prompt with one response. By default the model's own limit, up to 8,192. A longer
    row loses whole old turns, and is set aside if it still does not fit."""

    def get_render_options(self, template_date: date | None = None) -> RenderOptions:
        return replace(super().get_render_options(template_date), max_length=self.max_length)


@dataclass(frozen=True, kw_only=True)
class ModelConfig(RenderConfig, RunConfig):
    default_learning_rate: ClassVar[float]

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The model to start from: a hub name, or a model, adapter or run directory."""
    lora: bool = False
    """Train low-rank adapters instead of every weight. Saves the adapter and the merged model."""
    lora_rank: PositiveInt = 16
    """The rank of the adapters."""
    lora_alpha: PositiveInt | None = None
    """The adapters are scaled by alpha / rank. By default twice the rank."""
    lora_target_modules: tuple[str, ...] = ()
    """The modules to adapt, such as q_proj v_proj. By default every matrix in the blocks."""
    load_in_4bit: bool = False
    """With --lora, quantize the frozen matrices to 4 bits (QLoRA). Needs bitsandbytes."""
    learning_rate: UnitInterval | None = None
    """AdamW's peak learning rate. By default the job's own, times ten with --lora."""
    lr_schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the learning rate decays after the warm-up."""
    warmup_ratio: Fraction = 0.05
    """The fraction of the steps over which the learning rate rises."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay, for matrices only."""

    def __post_init__(self) -> None:
        super().__post_init__()
        options = LoraOptions(self.lora_rank, self.lora_alpha, tuple(self.lora_target_modules))
        if not self.lora and options != LoraOptions():
            raise InputError("--lora-rank, --lora-alpha and --lora-target-modules need --lora")
        if self.load_in_4bit and not self.lora:
            raise InputError("--load-in-4bit needs --lora: 4-bit weights cannot be trained")

    @property
    def lora_options(self) -> LoraOptions | None:
        options = LoraOptions(
            self.lora_rank, self.lora_alpha, self.lora_target_modules, self.load_in_4bit
        )
        return options if self.lora else None

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return self.default_learning_rate * (LORA_LEARNING_RATE_FACTOR if self.lora else 1)


@dataclass(frozen=True, kw_only=True)
class DataConfig(ModelConfig):
    data: Sources
    """One or more files, directories, stores or hub names. NAME:SPLIT chooses a split."""
    eval_data: Sources = ()
    """Held-out data. Its prompts are removed from --data."""
    held_out: Fraction = 0.1
    """Without --eval-data, the fraction of prompts that is held out."""
    without_rater: tuple[str, ...] = ()
    """Exclude the labels of these raters."""
    columns: Columns = field(default_factory=Columns)

    def __post_init__(self) -> None:
        super().__post_init__()
        _normalize_sources(self, "data", "eval_data")


@dataclass(frozen=True, kw_only=True)
class SupervisedConfig(DataConfig):
    epochs: Annotated[int, Field(gt=0, le=10_000)] = 1
    """Passes over the data."""
    batch_size: PositiveInt = 8
    """Prompts in a batch, each with all its responses."""
    evaluations: NonNegativeInt = 3
    """Held-out evaluations before the last step. The checkpoint with the lowest held-out loss is
    saved instead of the last one if it is significantly better."""


@dataclass(frozen=True, kw_only=True)
class SFTConfig(SupervisedConfig):
    job_name = "SFTConfig"
    default_learning_rate = 5e-5


@dataclass(frozen=True, kw_only=True)
class RewardConfig(SupervisedConfig):
    job_name = "RewardConfig"
    default_learning_rate = 1e-4

    head_only: bool = False
    """Fit linear heads on the first two thirds of a frozen decoder, instead of fine-tuning. It is
    faster, and suits a few thousand labels. Plain transformers omits one of the two heads."""
    noise: Fraction = 0.0
    """The probability that a label is random. It bounds the loss of one wrong label."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_only and (self.lora or self.noise or self.learning_rate or self.epochs > 1):
            raise InputError("--head-only uses no --lora, --noise, --learning-rate or --epochs")


@dataclass(frozen=True, kw_only=True)
class DPOConfig(SupervisedConfig):
    job_name = "DPOConfig"
    default_learning_rate = 1e-5

    noise: Fraction = 0.0
    """The probability that a label is random. It bounds the loss of one wrong label."""
    beta: PositiveFloat = 0.1
    """The higher it is, the closer the policy stays to the reference."""
    reference_model: str | None = None
    """A reference with the policy's vocabulary. By default, --model before training."""
    length_normalize: bool = False
    """Divide each log-ratio by its response's length. Raise --beta to about 2 to 5 with it."""
    sft_weight: NonNegativeFloat = 0.0
    """The weight of an added loss: the mean token loss of each prompt's best response."""
    max_new_tokens: PositiveInt | None = None
    """The longest response in the final held-out samples. By default as for `rlhf sample`."""


@dataclass(frozen=True, kw_only=True)
class OnlineConfig(ModelConfig):
    episodes: PositiveInt = 1024
    """Responses to sample and learn from, in all."""
    batch_size: PositiveInt = 32
    """Responses in a rollout."""
    max_new_tokens: PositiveInt | None = None
    """The longest response. By default 1,024, or 4,096 for a reasoning model, and at most half of
    --max-length."""
    temperature: PositiveFloat = 1.0
    """The sampling temperature, also applied to the policy's and reference's probabilities."""
    beta: NonNegativeFloat = 0.05
    """The coefficient of the KL divergence from the reference."""
    missing_end_penalty: NonNegativeFloat | None = None
    """Subtracted from the reward of an unfinished response. By default 1 for chat, else 0."""

    @property
    def iteration_count(self) -> int:
        """The number of rollouts that `episodes` responses take."""
        return math.ceil(self.episodes / self.batch_size)


@dataclass(frozen=True, kw_only=True)
class PPOBaseConfig(OnlineConfig):
    default_learning_rate = 2e-5

    ppo_epochs: PositiveInt = 2
    """Passes over each rollout."""
    minibatches: PositiveInt = 1
    """Updates in each pass."""
    kl_target: PositiveFloat | None = None
    """Adapt beta so that a response's KL divergence stays near this many nats."""
    good_enough: float | None = None
    """Optimize ln sigmoid(score - this), so that the KL budget goes to the poor responses."""
    critic: Literal["reward-model", "head"] = "reward-model"
    """A copy of the reward model, if it has the policy's vocabulary; or else a linear head."""
    lam: UnitInterval = 0.95
    """GAE's lambda."""
    clip: PositiveFloat = 0.2
    """How far a probability ratio may move from 1 before its gradient is zero."""


@dataclass(frozen=True, kw_only=True)
class GRPOBaseConfig(OnlineConfig):
    num_generations: PositiveInt = 8
    """Responses to each prompt: the size of a group."""
    advantage: Literal["grpo", "rloo"] = "grpo"
    """grpo: rewards standardized within their group. rloo: less the mean of the group's others."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_generations < 2:
            raise InputError("--num-generations must be at least 2: a group of one has no baseline")
        if self.batch_size % self.num_generations:
            raise InputError(
                f"--batch-size ({self.batch_size}) counts responses, so it must be a multiple of "
                f"--num-generations ({self.num_generations})"
            )


@dataclass(frozen=True, kw_only=True)
class OnlineDataConfig(OnlineConfig, DataConfig):
    eval_prompts: PositiveInt = 64
    """The most held-out prompts that an evaluation samples from."""
    vllm_url: str | None = None
    """Sample on this vLLM server, such as http://localhost:8000, and not in the training process.
    Its weights are overwritten. Tested only against a mock server."""
    vllm_group_port: Annotated[int, Field(gt=0, lt=2**16)] = 51216
    """The port of this machine to which the vLLM server connects to receive the weights."""
    max_importance_weight: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 3.0
    """With --vllm-url, a token's loss is weighted by its probability under the policy over that on
    the server, up to this limit."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vllm_url is not None:
            _check_vllm_url(self.vllm_url)

    def get_reward_options(self, template_date: date) -> RenderOptions:
        """Return how reward models render: with their own limit and template variables.

        `template_date` is the date that their chat templates print.
        """
        return RenderOptions(prompt_format=self.prompt_format, template_date=template_date)


@dataclass(frozen=True, kw_only=True)
class RewardedConfig(OnlineDataConfig):
    reward: Sources
    """One or more of: a reward model or any classifier (hub name or directory), FILE.py:FUNCTION,
    MODULE:FUNCTION, or judge:MODEL for a judge's rating."""
    reward_weights: tuple[float, ...] = ()
    """The weight of each reward. By default 1."""
    reward_label: str | None = None
    """For a classifier, the label whose log-odds are the reward. Of two, by default the second."""
    rubric: str | None = None
    """For a judge, what to rate: text, or @FILE."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _normalize_sources(self, "reward")


@dataclass(frozen=True, kw_only=True)
class PPOConfig(PPOBaseConfig, RewardedConfig):
    job_name = "PPOConfig"
    ptx_data: str | None = None
    """Text for a language-modelling loss beside PPO's (PPO-ptx)."""
    ptx_weight: NonNegativeFloat = 0.1
    """The weight of that loss."""


@dataclass(frozen=True, kw_only=True)
class GRPOConfig(GRPOBaseConfig, RewardedConfig):
    job_name = "GRPOConfig"
    default_learning_rate = 4e-5

    data: Sources = ()
    """One or more sources of prompts. By default, generated prompts with checkable instructions."""
    reward: Sources = ()
    """One or more rewards, as for lm_ppo. By default, the checks of the generated prompts."""
    episodes: PositiveInt = 2560
    """Responses to sample and learn from, in all."""
    beta: NonNegativeFloat = 0.01
    """The coefficient of the KL divergence from the reference."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data and not self.reward:
            raise InputError("--data needs --reward: the default checks fit only generated prompts")
