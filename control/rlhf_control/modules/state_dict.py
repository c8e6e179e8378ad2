"""State dicts under their stored keys, which are independent of the modules' attribute names."""

from collections.abc import Mapping

from torch import Tensor, nn

STORED_NAMES = {
    "observation_normalizer": "normaliser",
    "reward_normalizer": "scales",
    "terminal_reward": "after_end",
    "feature_extractor": "trunk",
    "image_encoders": "towers",
    "mlp": "dense",
}
"""The stored name of each attribute that is not stored under its own name."""
USER_MODULE_PREFIX = ".user_module."
"""The rest of a key is the user's, and is never renamed."""


def export_state_dict(module: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of `module` with stored keys."""
    return _rename_keys(module.state_dict(), STORED_NAMES)


def import_state_dict(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load a `state` with stored keys into `module`."""
    attribute_names = {stored: attribute for attribute, stored in STORED_NAMES.items()}
    module.load_state_dict(_rename_keys(state, attribute_names))


def _rename_keys(state: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in state.items():
        path, prefix, user_key = key.partition(USER_MODULE_PREFIX)
        path = ".".join(names.get(name, name) for name in path.split("."))
        renamed[path + prefix + user_key] = tensor
    return renamed
