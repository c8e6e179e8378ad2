"""Saving a trained model for plain transformers, and its adapter for peft."""

import copy
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from rlhf.lm.modeling import fsdp, hub
from rlhf.lm.modeling.adapters import save_adapter
from rlhf.lm.modeling.architectures import get_head_modules
from rlhf.lm.modeling.lora import remove_wrapper_names
from rlhf.lm.modeling.merging import WeightMerger
from rlhf.lm.modeling.rounding import round_stochastically
from rlhf.runtime import distributed
from rlhf_data import InputError


def export_model(model: Any, adapters: Any, prompt_tokenizer: Any, directory: Path) -> None:
    """Save a model and its tokenizer. Every process calls this, and training can continue after it.

    A causal model with adapters is saved in its base model's dtype, because the adapter keeps the
    exact update. Every other model is saved in float32. A failed write leaves no partial model.

    Args:
        model: A result of `loading.load_model`.
        adapters: The result of `lora.add_adapters`, or None. They are merged into the saved model,
            and also saved in `get_adapter_directory(directory)`.
        prompt_tokenizer: Its files are saved, and its stop tokens become the model's.
        directory: The output directory.
    """
    state, failure = fsdp.gather_state(model.state_dict()), None
    if distributed.is_main_process():
        try:
            _write_export(model, adapters, state, prompt_tokenizer, Path(directory))
        except Exception as error:
            # The tokenizers library raises the base class for an I/O error.
            if not isinstance(error, OSError | SafetensorError) and type(error) is not Exception:
                raise
            failure = str(error)
    if failure := distributed.broadcast_object(failure):
        raise InputError(
            f"cannot save the model in {directory}: {failure}. Correct that, then add --resume"
        )


def get_adapter_directory(model_directory: Path) -> Path:
    """Return the sibling of `model_directory`: `adapter` for `model`, else `NAME_adapter`."""
    name = model_directory.name
    return model_directory.with_name("adapter" if name == "model" else f"{name}_adapter")


@torch.no_grad()
def _write_export(
    model: Any, adapters: Any, state: dict[str, Tensor], prompt_tokenizer: Any, directory: Path
) -> None:
    is_causal, dtype = model.can_generate(), torch.float32
    if is_causal:
        _set_stop_tokens(model, prompt_tokenizer)
    if is_causal and adapters and model.checkpoint_dtype in (torch.bfloat16, torch.float16):
        dtype = model.checkpoint_dtype
    with ExitStack() as stack:
        staging = stack.enter_context(_stage_directory(directory))
        model.save_pretrained(staging, state_dict=_merge_state(model, adapters, state, dtype))
        config = copy.deepcopy(model.config)
        for part in (config, *(getattr(config, name) for name in config.sub_configs)):
            if part is not None:
                part.dtype = dtype
        config.save_pretrained(staging)
        prompt_tokenizer.save(staging)
        if adapters:
            staging = stack.enter_context(_stage_directory(get_adapter_directory(directory)))
            save_adapter(adapters, state, {} if is_causal else get_head_modules(model), staging)
            config.to_json_file(staging / hub.MERGED_CONFIG_FILE)
            prompt_tokenizer.save(staging)
            if is_causal:
                model.generation_config.save_pretrained(staging)


def _set_stop_tokens(model: Any, prompt_tokenizer: Any) -> None:
    from transformers import GenerationConfig

    try:
        model.generation_config.validate(strict=True)
    except ValueError:  # transformers loads such settings, but refuses to save them.
        model.generation_config = GenerationConfig.from_model_config(model.config)
    model.generation_config.eos_token_id = sorted(prompt_tokenizer.stop_token_ids)


def _merge_state(
    model: Any, adapters: Any, state: Mapping[str, Tensor], dtype: torch.dtype
) -> dict[str, Tensor]:
    """Return the weights with the adapters added, on the CPU. The model is not modified."""
    merger = WeightMerger(model, adapters)
    float32_names = model._keep_in_fp32_modules_strict or ()
    generator, merged = torch.Generator().manual_seed(0), {}
    converted: dict[tuple[int, torch.Size], Tensor] = {}  # Tied weights must stay one tensor.
    for key, tensor in state.items():
        if ".lora_" in key:
            continue
        name, identity = remove_wrapper_names(key), (tensor.data_ptr(), tensor.shape)
        weight = converted[identity] if identity in converted else merger.merge_weight(name, tensor)
        if identity not in converted and weight.is_floating_point():
            weight = weight.cpu().float()
            if dtype != torch.float32 and not any(part in name for part in float32_names):
                weight = _reduce_precision(weight, dtype, generator)
            converted[identity] = weight
        merged[name] = converted.get(identity, tensor)
    return merged


def _reduce_precision(weight: Tensor, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    """A vector that `dtype` cannot hold was stored in float32 by the base model, and stays so."""
    if torch.equal((reduced := weight.to(dtype)).float(), weight):
        return reduced
    return round_stochastically(weight, dtype, generator) if weight.ndim > 1 else weight


@contextmanager
def _stage_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory whose files move to `directory` if the block succeeds."""
    directory = directory.resolve()
    staging = directory.with_name(f".partial-{directory.name}")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir(parents=True)
        yield staging
        if not directory.exists():
            staging.rename(directory)
            return
        # The directory may hold other files. Without config.json it is not taken for a model.
        for stale in [directory / "config.json", *directory.glob("model*.safetensors*")]:
            stale.unlink(missing_ok=True)
        for path in sorted(staging.iterdir(), key=lambda path: path.name == "config.json"):
            shutil.rmtree(directory / path.name, ignore_errors=True)
            path.replace(directory / path.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
