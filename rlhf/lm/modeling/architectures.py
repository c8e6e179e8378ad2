"""What a config says about a model's type, and which class gives that type a scalar head."""

import re
from functools import cache
from typing import Any

from torch import nn

CLASSIFIER_ARCHITECTURE = re.compile("SequenceClassification|Reward|Score|ValueHead")


def is_classifier(config: Any) -> bool:
    """Return whether `config` is that of a checkpoint with a classification or reward head."""
    return any(CLASSIFIER_ARCHITECTURE.search(name) for name in config.architectures or ())


def is_encoder(config: Any) -> bool:
    """Return whether `config` describes a model with bidirectional attention.

    BERT has a causal class too, which applies if `config.is_decoder` is set.
    """
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    return type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)


def is_decoder(config: Any) -> bool:
    """Return whether `config` describes a decoder-only causal model."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
    return is_causal and not is_encoder(config)


def get_classifier_class(config: Any) -> Any:
    """Return the class that loads `config` with a sequence classification head."""
    import transformers

    if type(config) in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return transformers.AutoModelForSequenceClassification
    if is_decoder(config):
        causal_class: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        return _create_classifier_class(causal_class)
    raise ValueError(f"a {config.model_type} model cannot take a classification head")


@cache
def _create_classifier_class(causal_class: Any) -> Any:
    """Define the class as transformers defines `LlamaForSequenceClassification`."""
    from transformers.modeling_layers import GenericForSequenceClassification

    family = next(base for base in causal_class.__mro__ if base.__name__.endswith("TrainedModel"))
    prefix = causal_class.base_model_prefix
    attributes = {
        # transformers applies a family's weight conversions only to classes in its own modules.
        "__module__": causal_class.__module__,
        "config_class": causal_class.config_class,
        "base_model_prefix": "model" if prefix == "language_model" else prefix,
        "_no_split_modules": causal_class._no_split_modules,
    }
    name = family.__name__.replace("PreTrainedModel", "ForSequenceClassification")
    return type(name, (GenericForSequenceClassification, family), attributes)


def get_head_modules(model: Any) -> dict[str, nn.Module]:
    """Return the modules between the last hidden states of `model` and its logits, in order."""
    modules = dict(model.named_children())
    del modules[model.base_model_prefix]
    if (pooler := getattr(model.base_model, "pooler", None)) is not None:
        modules = {f"{model.base_model_prefix}.pooler": pooler} | modules
    return {name: module for name, module in modules.items() if list(module.parameters())}


def get_output_layer(model: Any) -> nn.Linear:
    """Return the linear layer that computes the logits of the classifier `model`."""
    layers = (layer for module in get_head_modules(model).values() for layer in module.modules())
    return [layer for layer in layers if isinstance(layer, nn.Linear)][-1]


def get_position_limit(model: Any) -> int | None:
    """Return the token limit of `model`, or None if its config has none.

    RoBERTa's positions start after its `padding_idx`.
    """
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    embeddings = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(embeddings, "padding_idx", None)
    if not limit or limit < 0:
        return None
    return int(limit if padding_index is None else limit - padding_index - 1)
