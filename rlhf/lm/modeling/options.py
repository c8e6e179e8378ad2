"""Options of the models. Configs import this module, so it does not import torch."""

from dataclasses import dataclass

from rlhf_data import InputError


@dataclass(frozen=True)
class LoraOptions:
    rank: int = 16
    alpha: int | None = None
    """The update is scaled by `alpha / rank`. None selects twice the rank."""
    target_modules: tuple[str, ...] = ()
    """Layer names such as `q_proj`, or names of modules that contain layers, such as `experts`.
    Empty selects every linear layer and MoE expert inside the transformer blocks."""
    load_in_4bit: bool = False
    """Whether the frozen linear layers are quantized."""

    def __post_init__(self) -> None:
        if self.rank < 1 or (self.alpha is not None and self.alpha <= 0):
            raise InputError(f"LoRA's rank ({self.rank}) and alpha ({self.alpha}) must be positive")
