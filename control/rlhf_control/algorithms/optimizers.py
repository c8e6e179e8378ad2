"""The optimizers that the presets need and torch lacks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rlhf.runtime.devices import get_compute_dtype
from rlhf_control.algorithms.config import PolicyConfig
from rlhf_control.modules.features import FeatureExtractor


def create_optimizer(module: nn.Module, config: PolicyConfig) -> Optimizer:
    """Return the optimizer that `config` names, for all parameters of `module`."""
    match config.optimizer:
        case "adam":
            return torch.optim.Adam(module.parameters(), config.learning_rate, eps=1e-5, fused=True)
        case "rmsprop":
            return RMSpropTFLike(module.parameters(), config.learning_rate)
        case "muon":
            hidden_weights = [
                parameter
                for submodule in module.modules()
                if isinstance(submodule, FeatureExtractor)
                for parameter in submodule.parameters()
                if parameter.ndim > 1
            ]
            return Muon(module.parameters(), hidden_weights, config.learning_rate)


class RMSpropTFLike(Optimizer):
    """TensorFlow's RMSprop: epsilon is inside the square root, and the mean square starts at 1."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        """Optimize `parameters` at the learning rate `lr`, with decay 0.99 and epsilon 1e-5."""
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                mean_square = self.state[parameter].setdefault("square", torch.ones_like(parameter))
                mean_square.lerp_(parameter.grad.square(), 0.01)
                denominator = (mean_square + 1e-5).sqrt_()
                parameter.addcdiv_(parameter.grad, denominator, value=-group["lr"])


class Muon(Optimizer):
    """Orthogonalized momentum (Jordan et al. 2024) for hidden weights, and Adam for the rest.

    Unlike torch's Muon, it accepts convolutions. Its steps are scaled to about the RMS of Adam's
    (Liu et al. 2025), so that one learning rate serves both. Momentum has no bias correction.

    Args:
        parameters: All parameters to optimize.
        hidden_weights: The subset of `parameters` whose momentum is orthogonalized.
        lr: The learning rate.
    """

    def __init__(
        self, parameters: Iterable[Tensor], hidden_weights: Iterable[Tensor], lr: float
    ) -> None:
        super().__init__(parameters, {"lr": lr})
        self.hidden_weights = set(hidden_weights)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                if not state:
                    state.update(step=0, momentum=torch.zeros_like(parameter))
                state["step"] += 1
                state["momentum"].lerp_(parameter.grad, 0.1)
                if parameter in self.hidden_weights:
                    matrix = state["momentum"].flatten(1)
                    direction = orthogonalize_matrix(matrix).view(parameter.shape)
                    parameter.add_(direction, alpha=-0.3 * max(matrix.shape) ** 0.5 * group["lr"])
                else:
                    mean_square = state.setdefault("square", torch.zeros_like(parameter))
                    mean_square.lerp_(parameter.grad.square(), 0.001)
                    denominator = (mean_square / (1 - 0.999 ** state["step"])).sqrt_().add_(1e-8)
                    parameter.addcdiv_(state["momentum"], denominator, value=-group["lr"])


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values near 1, after five Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T.contiguous()
    x = (matrix / (matrix.norm() + 1e-12)).to(get_compute_dtype(matrix.device))
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
