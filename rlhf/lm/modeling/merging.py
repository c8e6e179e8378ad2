"""The weights of the plain model that equals a model with adapters, one tensor at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.modeling.lora import get_weight_updates, remove_wrapper_names
from rlhf.lm.modeling.rounding import round_stochastically


class WeightMerger:
    """Dequantizes weights and adds their adapters. It does not modify the model.

    Args:
        model: A result of `loading.load_model`.
        adapters: The result of `lora.add_adapters`, or None.
    """

    def __init__(self, model: Any, adapters: Any) -> None:
        self._updates = get_weight_updates(adapters) if adapters else {}
        self._quantized_layers = {
            f"{remove_wrapper_names(name)}.weight": layer
            for name, layer in model.named_modules()
            if hasattr(layer, "dequantize_weight")
        }

    def merge_weight(self, name: str, stored: Tensor) -> Tensor:
        """Return the plain model's weight `name`: a new float32 tensor, or else `stored` itself.

        Args:
            name: The weight's name before adapters were added.
            stored: The tensor that the model holds for it.
        """
        update = self._updates[name]() if name in self._updates else None
        if layer := self._quantized_layers.get(name):
            return layer.dequantize_weight(update)
        return stored if update is None else stored.float() + update


@torch.no_grad()
def iter_checkpoint_weights(
    model: Any, adapters: Any, dtype: torch.dtype
) -> Iterator[tuple[str, Tensor]]:
    """Yield the merged weights under the names and in the layout of the original checkpoint.

    Tied weights are yielded once. The tensors are on the device of `model`.

    Args:
        model: A result of `loading.load_model`, not currently sharded.
        adapters: The result of `lora.add_adapters`, or None.
        dtype: The receiver's dtype. Merged weights are rounded to it stochastically, because
            rounding to the nearest value would erase a small update.
    """
    from transformers.core_model_loading import revert_weight_conversion

    merger, generator = WeightMerger(model, adapters), torch.Generator(model.device).manual_seed(0)
    persistent_buffers = (  # `state_dict` would reshard the model.
        (key, buffer)
        for prefix, module in model.named_modules()
        for key, buffer in module.named_buffers(prefix, recurse=False)
        if key.rpartition(".")[2] not in module._non_persistent_buffers_set
    )
    for key, stored in (*model.named_parameters(), *persistent_buffers):
        if ".lora_" in key:
            continue
        weight = merger.merge_weight(name := remove_wrapper_names(key), stored)
        if weight is not stored and dtype != torch.float32:
            weight = round_stochastically(weight, dtype, generator)
        converted = revert_weight_conversion(model, {name: weight.detach()})
        yield from ((stored_name, x.contiguous()) for stored_name, x in converted.items())
