"""What a model's own files say about how to render text for it."""

from dataclasses import replace
from typing import Any

from rlhf.lm.data.options import RenderOptions
from rlhf.lm.modeling.hub import find_adapter_base, find_model_file, load_config
from rlhf.runs.migrations import is_legacy_export

MAX_DEFAULT_LENGTH = 8192


def resolve_options(model: str, tokenizer: Any, options: RenderOptions) -> RenderOptions:
    """Fill in the length limit and the template variables that a model was exported with.

    Args:
        model: A hub name or a directory. Its position limit caps `max_length`.
        tokenizer: The model's tokenizer. That of a legacy export is given the format "text".
        options: The user's options, whose template variables override the saved ones.
    """
    model_limit = getattr(load_config(model).get_text_config(), "max_position_embeddings", None)
    max_length = options.max_length or MAX_DEFAULT_LENGTH
    if "prompt_format" not in tokenizer.init_kwargs and is_legacy_export(model):
        tokenizer.init_kwargs["prompt_format"] = "text"
    variables = tokenizer.init_kwargs.get("chat_template_kwargs", {})
    return replace(
        options,
        max_length=min(max_length, model_limit or max_length),
        chat_template_kwargs={**variables, **options.chat_template_kwargs},
    )


def load_stop_token_ids(model: str) -> list[int]:
    """Return the stop tokens of the generation config of `model`, or else those of its config."""
    from transformers import GenerationConfig

    if path := find_model_file(model, "generation_config.json"):
        token_ids = GenerationConfig.from_pretrained(path.parent).eos_token_id
    elif base := find_adapter_base(model):
        return load_stop_token_ids(base)
    else:
        token_ids = getattr(load_config(model).get_text_config(), "eos_token_id", None)
    return [token_ids] if isinstance(token_ids, int) else list(token_ids or ())
