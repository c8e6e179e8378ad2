"""Nested training state in one safetensors file, with no pickle.

The dictionaries, lists and numbers around the tensors are JSON in the file's metadata, so the
`state_dict()` of a module, optimizer or scheduler can be saved unchanged.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from rlhf_data import InputError
from rlhf_data.files import atomic_write

VERSION = 1


def save_state(path: Path, state: Mapping[str, Any]) -> None:
    """Atomically write `state` to `path`. Tensors are named by key path, as `policy/head.bias`."""
    tensors: dict[str, torch.Tensor] = {}
    storages: set[int] = set()

    def encode_node(node: Any, name: str) -> Any:
        if isinstance(node, torch.Tensor):
            tensor = node.detach().cpu().contiguous()
            storage = tensor.untyped_storage().data_ptr()  # safetensors refuses shared storage.
            is_view = tensor.nbytes != tensor.untyped_storage().nbytes()
            tensors[name[1:]] = tensor.clone() if is_view or storage in storages else tensor
            storages.add(storage)
            return {"tensor": name[1:]}
        if isinstance(node, Mapping):  # As pairs, because an optimizer's keys are integers.
            return {
                "dict": [[key, encode_node(child, f"{name}/{key}")] for key, child in node.items()]
            }
        if isinstance(node, list | tuple):
            tag = "list" if isinstance(node, list) else "tuple"
            return {
                tag: [encode_node(child, f"{name}/{index}") for index, child in enumerate(node)]
            }
        return node

    metadata = {"version": str(VERSION), "outline": json.dumps(encode_node(state, ""))}
    with atomic_write(path) as temporary_path:
        try:
            save_file(tensors, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def load_state(path: Path) -> dict[str, Any]:
    """Return the state that `save_state` wrote to `path`, with its tensors on the CPU."""

    def decode_node(node: Any) -> Any:
        match node:
            case {"tensor": name}:
                return file.get_tensor(name).clone()
            case {"dict": pairs}:
                return {key: decode_node(child) for key, child in pairs}
            case {"list": items}:
                return [decode_node(child) for child in items]
            case {"tuple": items}:
                return tuple(decode_node(child) for child in items)
        return node

    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get("version")) != str(VERSION):
                raise InputError(f"{path} has format {version}, and this release reads {VERSION}")
            return dict(decode_node(json.loads(metadata["outline"])))
    except SafetensorError as error:
        raise InputError(f"{path} is damaged and cannot be loaded: {error}") from error


def restore_optimizer(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """Load `state` into `optimizer` in child weight's memory format, which fused kernels assume."""
    optimizer.load_state_dict(state)
    for weight, moments in optimizer.state.items():
        for name, moment in moments.items():
            if isinstance(moment, torch.Tensor) and moment.ndim > 1:
                moments[name] = torch.empty_like(weight).copy_(moment)
