"""Resolving a model name, and loading its config and tokenizer.

A name is a hub repository, a model directory, a run directory, or a peft adapter in either
location. No function here runs remote code or loads a pickle.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import safe_open

from rlhf.runtime.load_errors import handle_load_errors as handle_load_errors
from rlhf_data import InputError

ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"
MERGED_CONFIG_FILE = "merged_config.json"
"""The config of the merged model, in an adapter directory. If it were named `config.json`,
transformers would look for the base weights in that directory."""
QUANTIZATION_CONFIG_FILE = "base_quantization.json"
"""In the directory of an adapter that was trained on a 4-bit base: the base's settings."""


def resolve_model_path(name: str) -> str:
    """Return the `model/` of `name` if it is a run directory, and otherwise `name`."""
    model_directory = Path(name) / "model"
    return str(model_directory) if (model_directory / "config.json").is_file() else name


def find_model_file(name: str, filename: str) -> Path | None:
    """Return the local path of `filename` in the model `name`, or None if it has no such file."""
    directory = Path(resolve_model_path(name))
    if directory.is_dir():
        return file if (file := directory / filename).is_file() else None
    return _download_file(name, filename)


@cache
def _download_file(repository: str, filename: str) -> Path | None:
    """The cache limits a process to one request for each file."""
    with handle_load_errors(repository):
        from transformers.utils.hub import cached_file, resolve_revision

        path = cached_file(
            repository,
            filename,
            revision=resolve_revision(repository),
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
    return Path(path) if path else None


def find_adapter_base(name: str) -> str | None:
    """Return the name of the base model if `name` is an adapter, and otherwise None."""
    if find_model_file(name, "config.json") or not find_model_file(name, ADAPTER_CONFIG_FILE):
        return None
    base = _read_adapter_config(name).get("base_model_name_or_path")
    if not base or Path(base).resolve() == Path(name).resolve():
        problem = "names no base model"
    elif Path(base).is_absolute() and not Path(base).is_dir():
        problem = f"needs the base model {base}, which does not exist"
    elif not find_model_file(name, ADAPTER_WEIGHTS_FILE):
        raise InputError(f"the adapter {name} has no {ADAPTER_WEIGHTS_FILE}")
    else:
        return str(base)
    raise InputError(
        f"the adapter {name} {problem}: set base_model_name_or_path in its {ADAPTER_CONFIG_FILE}"
    )


def load_config(name: str) -> Any:
    """Load the config of the model `name`. For an adapter, it is that of the merged model."""
    base = find_adapter_base(name)
    with handle_load_errors(name):
        from transformers import AutoConfig

        if base is None:
            config_file = find_model_file(name, "config.json")
            source = config_file.parent if config_file else name
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
            config.name_or_path = resolve_model_path(name)
        elif merged_config_file := find_model_file(name, MERGED_CONFIG_FILE):
            config = AutoConfig.from_pretrained(merged_config_file, trust_remote_code=False)
        else:
            config = load_config(base)
            if _read_adapter_config(name).get("task_type") == "SEQ_CLS":
                config.architectures = ["PeftModelForSequenceClassification"]
                config.num_labels = _read_adapter_label_count(name)
    text_config = config.get_text_config()
    if not _has_embedding(getattr(text_config, "pad_token_id", None), config):
        text_config.pad_token_id = None  # nn.Embedding rejects such a padding_idx.
    return config


def load_tokenizer(name: str) -> Any:
    """Load the tokenizer of `name`. A pad token with no embedding is replaced by the EOS token."""
    base, config = find_adapter_base(name), load_config(name)
    if base and not find_model_file(name, "tokenizer_config.json"):
        return load_tokenizer(base)
    with handle_load_errors(name):
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(
            resolve_model_path(name), config=config, trust_remote_code=False
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer files: save its tokenizer there too")
    if not _has_embedding(tokenizer.eos_token_id, config):
        raise InputError(
            f"{name} has no embedding for its EOS token {tokenizer.eos_token!r}: call "
            "resize_token_embeddings and save the model again"
        )
    if not _has_embedding(tokenizer.pad_token_id, config):
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _has_embedding(token_id: int | None, config: Any) -> bool:
    vocabulary_size = getattr(config.get_text_config(), "vocab_size", None)
    return token_id is None or vocabulary_size is None or token_id < vocabulary_size


def _read_adapter_config(name: str) -> dict[str, Any]:
    path = find_model_file(name, ADAPTER_CONFIG_FILE)
    with handle_load_errors(name):
        return dict(json.loads(path.read_bytes())) if path else {}


def _read_adapter_label_count(name: str) -> int:
    """peft stores no label count, so it is read from the shape of the head's last layer."""
    with safe_open(str(find_model_file(name, ADAPTER_WEIGHTS_FILE)), "numpy") as weights:
        suffixes = ".score.weight", ".classifier.weight", ".classifier.out_proj.weight"
        keys = [key for key in list(weights.keys()) if key.endswith(suffixes)]
        if not keys:
            raise InputError(f"the adapter {name} was saved without its classification head")
        return int(weights.get_slice(keys[0]).get_shape()[0])
