"""Every patch of transformers. Setting `RLHF_DISABLE_PATCHES=1` turns all of them off.

Each `patch_*` function is one patch, and tests/rlhf/lm/packing/test_patches.py has a test under
its name. The context managers among them restore the model on exit.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.activations import NewGELUActivation
from transformers.masking_utils import sdpa_mask

from rlhf.lm.packing import kernels
from rlhf.lm.packing.attention import compute_packed_attention

DISABLE_VARIABLE = "RLHF_DISABLE_PATCHES"
ATTENTION_NAME = "packed"


def are_patches_enabled() -> bool:
    return os.environ.get(DISABLE_VARIABLE, "0").lower() in ("", "0", "false")


def apply_patches(model: Any) -> None:
    """Replace layers of `model` with faster equivalents, for the rest of its life."""
    if are_patches_enabled():
        for patch in patch_gelu, patch_rms_norm, patch_rotary_dtype, patch_compiled_layers:
            patch(model)


def patch_gelu(model: Any) -> None:
    """Compute GPT-2's GELU in one kernel, not eight."""
    for layer in model.modules():
        if isinstance(layer, NewGELUActivation):
            layer.forward = partial(nn.functional.gelu, approximate="tanh")  # type: ignore


def patch_rms_norm(model: Any) -> None:
    """Fuse the norms inside blocks. The final norm is unchanged, so heads read float32 states."""
    for layer in {layer for block in get_blocks(model) for layer in block.modules()}:
        if _is_plain_rms_norm(layer):
            layer.forward = partial(_compute_rms_norm, layer)


def patch_rotary_dtype(model: Any) -> None:
    """Cast rotary embeddings to the autocast dtype, or they would promote queries and keys."""
    for layer in _get_rotary_layers(model):
        layer.register_forward_hook(_cast_rotary_output)


def patch_compiled_layers(model: Any) -> None:
    """Compile the MLPs and the rotation of queries and keys where `should_compile` says so."""
    for block in get_blocks(model):
        if mlp := _get_dense_mlp(block):
            mlp.forward = partial(_call_mlp, mlp)
    module: Any = sys.modules[type(model.base_model).__module__]
    rotate = getattr(module, "apply_rotary_pos_emb", None)
    if rotate is not None and not isinstance(rotate, partial):
        module.apply_rotary_pos_emb = partial(_call_rotation, rotate)


def patch_attention(model: Any) -> bool:
    """Switch `model` from SDPA to packed attention, and return whether that was possible."""
    is_supported = model.config._attn_implementation == "sdpa" and model._supports_attention_backend
    if not (is_supported and are_patches_enabled()):
        return False
    AttentionInterface.register(ATTENTION_NAME, compute_packed_attention)
    AttentionMaskInterface.register(ATTENTION_NAME, sdpa_mask)
    model.set_attn_implementation(ATTENTION_NAME)
    return True


def patch_last_mlp(model: Any, indices: Tensor) -> AbstractContextManager[None]:
    """Run the last block's MLP at the unique `indices` only, since no later layer attends to it."""
    blocks = get_blocks(model)
    mlp = _get_dense_mlp(blocks[-1]) if blocks else None
    if mlp is None:
        return nullcontext()
    original_forward = mlp.forward

    def forward(states: Tensor) -> Tensor:
        output: Tensor = original_forward(states.index_select(1, indices))
        return output.new_zeros(states.shape).index_copy_(1, indices, output)

    return patch_forward(mlp, forward)


@contextmanager
def patch_checkpointing(model: Any, saved_fraction: float) -> Iterator[None]:
    """Save the activations of the last `saved_fraction` of the blocks, and recompute the others.

    transformers' own checkpointing needs training mode, which enables dropout, and is all or none.
    """
    blocks = get_blocks(model)
    saved_count = max(1, int(saved_fraction * len(blocks)))
    with ExitStack() as stack:
        for block in blocks[:-saved_count]:
            stack.enter_context(patch_forward(block, partial(_call_checkpointed, block.forward)))
        yield


@contextmanager
def patch_longrope(model: Any, is_long: Tensor) -> Iterator[None]:
    """Use LongRoPE's long factors for the tokens where `is_long` [1, L], and its short ones else.

    transformers chooses one set for a whole pass, from the largest position in it.
    """

    def forward(original: Any, states: Tensor, position_ids: Tensor, *args: Any) -> Any:
        long = original(states, position_ids, *args)
        short = original(states, position_ids * ~is_long, *args)
        return tuple(torch.where(is_long[..., None], *x) for x in zip(long, short, strict=True))

    with ExitStack() as stack:
        for layer in _get_rotary_layers(model):
            stack.enter_context(patch_forward(layer, partial(forward, layer.forward)))
        yield


def patch_centered_head(model: Any, dtype: torch.dtype) -> AbstractContextManager[None]:
    """Subtract the mean row from the output matrix, which changes no probability, and cast it.

    GPT-2's logits are near -100, where bfloat16 has a spacing of 0.5. Centered, they are near 0.
    """
    head = model.get_output_embeddings()
    softcap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
    if not isinstance(head, nn.Linear) or softcap or dtype == torch.float32:
        return nullcontext()
    weight = kernels.CenterWeights.apply(head.weight, dtype)
    return patch_forward(head, partial(nn.functional.linear, weight=weight, bias=head.bias))


def patch_head_output(
    model: Any, function: Callable[[Tensor], Tensor]
) -> AbstractContextManager[None]:
    """Replace the output layer with `function`, so that logits can be computed in chunks later."""
    return patch_forward(model.get_output_embeddings(), function)


def patch_float32_head(model: Any) -> AbstractContextManager[None]:
    """Run the output layer in float32 under autocast, for logits that differ by little."""
    head = model.get_output_embeddings()

    def forward(states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return nn.functional.linear(states.float(), head.weight, head.bias)

    return patch_forward(head, forward)


@contextmanager
def patch_forward(layer: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Replace `layer.forward` inside the context, unless patches are disabled."""
    previous = vars(layer).get("forward")
    layer.forward = forward if are_patches_enabled() else layer.forward
    try:
        yield
    finally:
        del layer.forward
        if previous is not None:
            layer.forward = previous


def get_blocks(model: Any) -> list[nn.Module]:
    """Return the transformer blocks of `model`, in order."""
    names = model._no_split_modules or ()
    return [x for x in model.modules() if type(x).__name__.removeprefix("FSDP") in names]


def _get_dense_mlp(block: nn.Module) -> Any:
    mlp = getattr(block, "mlp", None)
    return mlp if type(mlp).__name__.endswith("MLP") else None


def _get_rotary_layers(model: Any) -> list[nn.Module]:
    return [x for x in model.modules() if type(x).__name__.endswith("RotaryEmbedding")]


def _cast_rotary_output(layer: nn.Module, inputs: Any, output: Any) -> Any:
    if isinstance(output, tuple):
        return tuple(tensor.to(kernels.get_autocast_dtype(tensor)) for tensor in output)
    return output


def _compute_rms_norm(layer: Any, states: Tensor) -> Tensor:
    return kernels.compute_rms_norm(states, layer.weight, layer.variance_epsilon)


@torch.no_grad()
def _is_plain_rms_norm(layer: Any) -> bool:
    """Each architecture has its own class, and some differ, so the layer's output is compared."""
    if not (type(layer).__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon")):
        return False
    if list(dict(layer.named_parameters())) != ["weight"] or layer.weight.ndim != 1:
        return False
    states = torch.linspace(-1, 2, len(layer.weight), device=layer.weight.device)[None, None]
    return torch.allclose(layer(states), _compute_rms_norm(layer, states), atol=1e-5)


def _call_mlp(mlp: nn.Module, states: Tensor, *args: Any, **kwargs: Any) -> Any:
    forward: Callable[..., Any] = type(mlp).forward
    forward = kernels.compile_function(forward) if kernels.should_compile(states) else forward
    return forward(mlp, states, *args, **kwargs)


def _call_rotation(rotate: Callable[..., Any], query: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_compiled = are_patches_enabled() and kernels.should_compile(query)
    return (kernels.compile_function(rotate) if is_compiled else rotate)(query, *args, **kwargs)


def _call_checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
