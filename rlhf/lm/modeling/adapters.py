"""Reading and writing adapter directories in peft's format."""

import copy
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from rlhf.lm.modeling import hub
from rlhf_data import InputError

PEFT_KEY_PREFIX = "base_model.model."


def save_adapter(
    adapters: Any, state: Mapping[str, Tensor], head: Mapping[str, nn.Module], directory: Path
) -> None:
    """Write an adapter that `peft.PeftModel.from_pretrained` loads.

    Args:
        adapters: The result of `lora.add_adapters`.
        state: The unsharded state dict of the model that holds the adapters.
        head: The fully trained modules of a classifier, by name. Empty for a causal model.
        directory: An existing directory.
    """
    head_prefixes = tuple(f"{name}." for name in head)
    weights = {
        PEFT_KEY_PREFIX + key.replace(f".{adapters.active_adapter}.", "."): tensor.contiguous()
        for key, tensor in state.items()
        if ".lora_" in key or key.startswith(head_prefixes)
    }
    save_file(weights, directory / hub.ADAPTER_WEIGHTS_FILE, metadata={"format": "pt"})
    config = copy.deepcopy(adapters.requested_config)
    config.base_model_name_or_path = adapters.get_base_model().checkpoint_name
    config.task_type = "SEQ_CLS" if head else "CAUSAL_LM"
    config.modules_to_save, config.inference_mode = list(head) or None, True
    config.save_pretrained(str(directory))
    if getattr(adapters.get_base_model(), "is_loaded_in_4bit", False):
        from rlhf.lm.modeling.quantization import QUANTIZATION_SETTINGS

        text = json.dumps(QUANTIZATION_SETTINGS, indent=2) + "\n"
        (directory / hub.QUANTIZATION_CONFIG_FILE).write_text(text, encoding="utf-8")


def merge_saved_adapter(model: Any, name: str) -> tuple[Any, set[str]]:
    """Merge the adapter `name` into `model`. Also return the names of the weights that it holds."""
    from peft import PeftConfig, PeftModel
    from transformers import GenerationConfig

    weights_file = hub.find_model_file(name, hub.ADAPTER_WEIGHTS_FILE)
    assert weights_file, "hub.find_adapter_base checks that the file exists"
    config = PeftConfig.from_pretrained(str(weights_file.parent))
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise InputError(f"the adapter {name} is of a type that cannot be merged into its base")
    if config.task_type != "SEQ_CLS":
        config.task_type = None  # A causal model's adapter can be the start of a reward model.
    if hub.find_model_file(name, hub.QUANTIZATION_CONFIG_FILE):
        from rlhf.lm.modeling.quantization import round_to_4bit

        round_to_4bit(model)  # The adapter was trained on those weights, and corrects their error.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        try:
            adapted = PeftModel.from_pretrained(model, weights_file.parent, config=config)
        except (UserWarning, KeyError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"the adapter {name} does not fit its base: {cause:.240}") from error
    model = adapted.merge_and_unload().requires_grad_(True)
    vars(model).pop("peft_config", None)
    if model.can_generate() and (file := hub.find_model_file(name, "generation_config.json")):
        model.generation_config = GenerationConfig.from_pretrained(file.parent)
    with safe_open(weights_file, "pt") as weights:
        return model, {key.removeprefix(PEFT_KEY_PREFIX) for key in list(weights.keys())}
