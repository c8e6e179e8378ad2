"""Frozen linear layers in 4-bit NormalFloat, as in QLoRA (Dettmers et al. 2023).

The layers equal those that transformers loads with `QUANTIZATION_SETTINGS`. They are converted
after loading, because `from_pretrained` could not merge an adapter into the base first, and
`save_pretrained` would then write only the quantized model.

Importing this module requires bitsandbytes, an optional dependency.
"""

import re
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from rlhf.lm.modeling.architectures import get_head_modules
from rlhf.lm.modeling.precision import get_inner_layers
from rlhf.lm.packing.kernels import get_autocast_dtype
from rlhf_data import InputError

try:
    import bitsandbytes
    from bitsandbytes.nn.modules import Linear4bit, Params4bit
except ModuleNotFoundError as error:
    raise InputError("a 4-bit base needs bitsandbytes: pip install bitsandbytes") from error

QUANTIZATION_SETTINGS: dict[str, Any] = {
    "load_in_4bit": True,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_use_double_quant": True,
}
"""Arguments of transformers' `BitsAndBytesConfig`."""
UNSUPPORTED_LAYER = re.compile("Expert|Mamba|Mixer")
"""Stacked experts are not linear layers, and Mamba's fused kernels read their layers' weights."""


class QuantizedLinear(Linear4bit):
    """The quantized copy of `layer` on `device`, which peft adapts like any `Linear4bit`."""

    def __init__(self, layer: Any, device: torch.device) -> None:
        is_transposed = isinstance(layer, Conv1D)
        weight = layer.weight.data.T if is_transposed else layer.weight.data
        options = {
            "quant_type": QUANTIZATION_SETTINGS["bnb_4bit_quant_type"],
            "compress_statistics": QUANTIZATION_SETTINGS["bnb_4bit_use_double_quant"],
        }
        initialize: Any = super().__init__  # bitsandbytes has no annotations.
        initialize(weight.shape[1], weight.shape[0], bias=False, device="meta", **options)
        parameter: Any = Params4bit(weight.float(), **options)
        self.weight: Any = parameter.to(device)  # Moving it to a device quantizes it.
        self.bias, self.is_transposed = layer.bias, is_transposed

    def forward(self, states: Tensor) -> Tensor:
        """Compute in the autocast dtype, as `nn.Linear` does.

        The inherited method has a fixed dtype, which would fail the float32 probe for packing. In
        evaluation mode on a CPU with bfloat16, it also selects a kernel that has no gradient.
        """
        dtype = get_autocast_dtype(states)
        bias = None if self.bias is None else self.bias.to(dtype)
        multiply = bitsandbytes.matmul_4bit  # type: ignore[attr-defined]
        return multiply(states.to(dtype), self.weight, self.weight.quant_state, bias=bias)

    def dequantize_weight(self, update: Tensor | None = None) -> Tensor:
        """Return the float32 weight plus `update` [out, in], in the original layer's layout."""
        weight = bitsandbytes.functional.dequantize_4bit(self.weight.data, self.weight.quant_state)
        weight = weight if update is None else weight + update
        return weight.T.contiguous() if self.is_transposed else weight

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Omit the quantization state, so that the keys are those of the original layer."""
        nn.Module._save_to_state_dict(self, *args, **kwargs)


def quantize_model(model: Any, device: torch.device) -> None:
    """Replace the linear layers in the blocks of `model` with 4-bit ones on `device`, once."""
    if getattr(model, "is_loaded_in_4bit", False):
        return
    for name in _list_quantized_layers(model):
        model.set_submodule(name, QuantizedLinear(model.get_submodule(name), device))
    model.is_loaded_in_4bit = True  # peft selects its 4-bit adapter layer by this attribute.


def round_to_4bit(model: Any) -> None:
    """Give the layers that `quantize_model` would replace their dequantized weights, in place."""
    for layer in map(model.get_submodule, _list_quantized_layers(model)):
        layer.weight.data = QuantizedLinear(layer, layer.weight.device).dequantize_weight()


def _list_quantized_layers(model: Any) -> list[str]:
    if any(UNSUPPORTED_LAYER.search(type(module).__name__) for module in model.modules()):
        raise InputError(
            f"--load-in-4bit does not support {model.config.model_type}: bitsandbytes cannot "
            "quantize stacked MoE experts or Mamba layers"
        )
    head_prefixes = () if model.can_generate() else tuple(f"{x}." for x in get_head_modules(model))
    float32_names = model._keep_in_fp32_modules or ()
    return [
        name
        for name, layer in get_inner_layers(model).items()
        if type(layer) in (nn.Linear, Conv1D)  # A subclass has its own forward.
        and not f"{name}.".startswith(head_prefixes)
        and not any(part in name for part in float32_names)
    ]
