"""The options that decide how a record becomes text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

PromptFormat = Literal["auto", "chat", "text"]


@dataclass(frozen=True, kw_only=True)
class RenderOptions:
    """How prompts and responses are rendered for one model."""

    max_length: int | None = None
    """The token limit of a prompt with one response. None selects the model's default."""
    prompt_format: PromptFormat = "auto"
    """How a string prompt is rendered: as a user message, or joined to its response as it is."""
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    """Extra variables for the chat template, such as `enable_thinking`."""
    template_date: date | None = None
    """The date that the chat template prints. None selects today."""
