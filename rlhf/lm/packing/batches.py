"""Running a batch of groups through a model, as one packed row if the model allows it.

Recurrent, hybrid and ALiBi models ignore the masks or positions of a packed row. A probe at
start-up detects that, and those models get one pass for each response.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.packing import patches
from rlhf.lm.packing.layout import PositionSelector as PositionSelector
from rlhf.lm.packing.layout import copy_to_device, pack_groups
from rlhf.lm.packing.microbatches import get_training_token_budget

type ForwardFunction = Callable[[dict[str, Any], Tensor], Sequence[Tensor]]
"""Maps a model's inputs for one row, and indices into that row, to the outputs at the indices."""


@dataclass(frozen=True)
class BatchRunner:
    """Runs groups through `model`, as one row if `packed` and else one sequence at a time."""

    model: Any
    packed: bool

    def compute_outputs(
        self,
        forward: ForwardFunction,
        groups: Sequence[TokenizedGroup],
        select_positions: PositionSelector,
    ) -> Sequence[Tensor]:
        """Return the outputs [positions, ...] at the selected positions of every response.

        If gradients are enabled and `groups` exceed the training token budget, enough blocks are
        checkpointed for the saved activations to fit it.

        Args:
            forward: Calls `self.model`.
            groups: At least one group.
            select_positions: Selects the positions whose outputs are returned.
        """
        with ExitStack() as stack:
            if torch.is_grad_enabled():
                saved_fraction = get_training_token_budget() / max(1, self._count_tokens(groups))
                if saved_fraction < 1:
                    stack.enter_context(patches.patch_checkpointing(self.model, saved_fraction))
            run_groups = self._run_packed if self.packed else self._run_separately
            return run_groups(forward, groups, select_positions)

    def _count_tokens(self, groups: Sequence[TokenizedGroup]) -> int:
        repeated = sum(len(group.prompt) * (len(group.responses) - 1) for group in groups)
        return sum(map(len, groups)) + (0 if self.packed else repeated)

    def _run_separately(
        self, forward: ForwardFunction, groups: Sequence[TokenizedGroup], select: PositionSelector
    ) -> Sequence[Tensor]:
        outputs, device = [], self.model.device
        for group in groups:
            for response in group.responses:
                input_ids = copy_to_device([group.prompt + response], device)
                indices = copy_to_device(select(group, response), device)
                outputs.append(forward({"input_ids": input_ids, "use_cache": False}, indices))
        return [torch.cat(column) for column in zip(*outputs, strict=True)]

    def _run_packed(
        self, forward: ForwardFunction, groups: Sequence[TokenizedGroup], select: PositionSelector
    ) -> Sequence[Tensor]:
        device, threshold = self.model.device, get_longrope_threshold(self.model)
        groups, is_long = _split_by_rope_factors(groups, threshold)
        is_mixed = len(set(is_long)) > 1
        layout = pack_groups(groups, select, share_prefix=not is_mixed)
        token_ids, positions = copy_to_device([[layout.token_ids], [layout.positions]], device)
        inputs = create_model_inputs(token_ids, positions) | {"layout": layout}
        with ExitStack() as stack:
            if is_mixed:
                mask = copy_to_device([np.repeat(is_long, layout.sizes[1:])], device, torch.bool)
                stack.enter_context(patches.patch_longrope(self.model, mask))
            unique_indices = copy_to_device(np.unique(layout.output_indices), device)
            stack.enter_context(patches.patch_last_mlp(self.model, unique_indices))
            return forward(inputs, copy_to_device(layout.output_indices, device))


def create_model_inputs(token_ids: Tensor, positions: Tensor) -> dict[str, Any]:
    """Return a model's inputs for `token_ids` and `positions` [B, L], with no mask or cache."""
    # transformers passes any 4-D mask through unchanged, and so does not build an L x L one.
    mask = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=token_ids.device)
    inputs = {"input_ids": token_ids, "position_ids": positions, "attention_mask": mask}
    return inputs | {"use_cache": False}


def get_longrope_threshold(model: Any) -> int | None:
    """Return the sequence length above which `model` uses LongRoPE's long factors, if it does."""
    parameters = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    is_longrope = parameters.get("rope_type") == "longrope"
    return parameters["original_max_position_embeddings"] if is_longrope else None


def _split_by_rope_factors(
    groups: Sequence[TokenizedGroup], threshold: int | None
) -> tuple[Sequence[TokenizedGroup], list[bool]]:
    """Split groups so that only sequences on one side of `threshold` share a prompt."""
    if threshold is None:
        return groups, []
    results, is_long = [], []
    for group in groups:
        max_short = threshold - len(group.prompt)
        for key, responses in groupby(group.responses, lambda x, n=max_short: len(x) > n):  # type: ignore[misc]
            results.append(replace(group, responses=list(responses)))
            is_long.append(key)
    return results, is_long


def compute_hidden_states(model: Any, inputs: dict[str, Any], indices: Tensor) -> Sequence[Tensor]:
    """A `ForwardFunction`, given `model`: the last hidden states [indices, D]."""
    return [model.base_model(**inputs).last_hidden_state[0, indices]]


def create_batch_runner(model: Any) -> BatchRunner:
    """Switch `model` to packed attention if that reproduces its plain passes."""
    if patches.patch_attention(model):
        if _probe_packing(model):
            return BatchRunner(model, packed=True)
        model.set_attn_implementation("sdpa")
    return BatchRunner(model, packed=False)


class Float32UpcastMode(TorchFunctionMode):
    """Casts a frozen model's matrices to float32, each only for the duration of its product."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.nn.functional.linear, torch.addmm):
            args = [argument if argument is None else argument.float() for argument in args]
        return function(*args, **kwargs or {})


@torch.no_grad()
def _probe_packing(model: Any) -> bool:
    groups = [
        TokenizedGroup([5, 9, 7], [[3, 8, 4], [6, 10]]),
        TokenizedGroup([5, 4], [[9], [7, 5, 3]]),
    ]
    sliding_windows: set[int | None] = set()

    def forward(inputs: dict[str, Any], indices: Tensor) -> Sequence[Tensor]:
        layout = inputs.get("layout")
        with Float32UpcastMode():
            probe_inputs = inputs | {"is_probe": True} if layout else inputs
            outputs = compute_hidden_states(model, probe_inputs, indices)
        if layout and "blocks" in layout.attention_plans:
            sliding_windows.update(layout.attention_plans["blocks"].masks)
        return outputs

    def select_positions(group: TokenizedGroup, response: list[int]) -> range:
        return range(len(group.prompt) - 1, len(group.prompt) + len(response))

    (plain,) = BatchRunner(model, packed=False).compute_outputs(forward, groups, select_positions)
    try:
        (packed,) = BatchRunner(model, packed=True).compute_outputs(
            forward, groups, select_positions
        )
    except RuntimeError, TypeError, ValueError, IndexError:
        return False
    is_equal = bool((packed - plain).abs().max() <= 1e-4 * plain.abs().max())
    return is_equal and _supports_layer_types(model.config.get_text_config(), sliding_windows)


def _supports_layer_types(config: Any, sliding_windows: set[int | None]) -> bool:
    """The probe is too short to reveal a limited attention span, so `config` is checked."""
    layer_types = set(getattr(config, "layer_types", None) or ())
    has_window = "sliding_attention" in layer_types or (
        not layer_types and getattr(config, "sliding_window", None)
    )
    is_known = layer_types <= {"full_attention", "sliding_attention"}
    return is_known and (not has_window or any(sliding_windows))
