"""AdamW with gradient clipping and a learning-rate schedule."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.config import ModelConfig
from rlhf.lm.modeling import fsdp
from rlhf.runtime import distributed
from rlhf_data import InputError

HEAD_LEARNING_RATE_FACTOR = 10
"""A new scalar head starts at zero, so it learns faster than pretrained weights. Adapters do too,
so with LoRA the factor does not apply."""
MAX_GRADIENT_NORM = 1.0
DIVERGENCE_MESSAGE = "training diverged: start again with a lower --learning-rate"

type NamedParameters = dict[str, Tensor]


class ScheduledOptimizer:
    def __init__(
        self,
        models: Mapping[str, NamedParameters],
        config: ModelConfig,
        total_steps: int,
        head_parameters: Iterable[Tensor] = (),
    ) -> None:
        """Create the optimizer and its schedule.

        Args:
            models: The trainable parameters of each model. Each is clipped separately. The keys are
                stored in checkpoints.
            config: The learning rate, its schedule and the weight decay.
            total_steps: The length of the schedule.
            head_parameters: Those of the parameters that belong to a scalar head.
        """
        self.models, self.config, self.total_steps = models, config, total_steps
        head_ids = set() if config.lora else set(map(id, head_parameters))
        # A fused kernel takes either sharded parameters or whole ones.
        groups: dict[tuple[float, float, bool], list[Tensor]] = {}
        for parameter in self._list_parameters():
            factor = HEAD_LEARNING_RATE_FACTOR if id(parameter) in head_ids else 1
            decay = config.weight_decay if parameter.ndim > 1 else 0.0
            key = config.peak_learning_rate * factor, decay, fsdp.is_sharded(parameter)
            groups.setdefault(key, []).append(parameter)
        options = [{"params": x, "lr": lr, "weight_decay": wd} for (lr, wd, _), x in groups.items()]
        self.adam = torch.optim.AdamW(options, fused=True)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.adam, self._compute_lr_factor)

    @property
    def completed_steps(self) -> int:
        return self.schedule.last_epoch

    @property
    def state_bytes(self) -> int:
        """The size of the parameters and their two moments."""
        return 3 * sum(parameter.nbytes for parameter in self._list_parameters())

    def step(self) -> dict[str, float]:
        """Sum gradients over processes and apply them. Return `grad_norm` and `learning_rate`."""
        norms = []
        for parameters in self.models.values():
            for parameter in parameters.values():
                if parameter.grad is not None and parameter.grad.is_sparse:
                    parameter.grad = parameter.grad.to_dense()
            distributed.all_reduce_gradients(
                parameter for parameter in parameters.values() if not fsdp.is_sharded(parameter)
            )
            norms.append(_clip_gradients(parameters.values()))
        factor = self._compute_lr_factor(self.completed_steps)
        self.adam.step()
        self.adam.zero_grad()
        self.schedule.step()
        return {"grad_norm": norms[0], "learning_rate": self.config.peak_learning_rate * factor}

    def gather_weights(self) -> dict[str, NamedParameters]:
        """Return the whole parameters on the main process. Every process must call this."""
        return dict(fsdp.gather_state(dict(self.models)))

    @torch.no_grad()
    def load_weights(self, weights: Mapping[str, NamedParameters]) -> None:
        """Copy `weights`, a result of `gather_weights`, into the local parameters or shards."""
        for model_name, parameters in self.models.items():
            for name, parameter in parameters.items():
                parameter.copy_(fsdp.shard_like(weights[model_name][name], parameter))

    def state_dict(self) -> dict[str, Any]:
        state = {"adam": self.adam.state_dict(), "schedule": self.schedule.state_dict()}
        return {"weights": self.gather_weights(), **fsdp.gather_state(state)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the weights, moments and schedule from `state`, a result of `state_dict`."""
        self.load_weights(state["weights"])
        parameters = [x for group in self.adam.param_groups for x in group["params"]]
        for index, moments in state["adam"]["state"].items():
            for name, moment in moments.items():
                moments[name] = fsdp.shard_like(moment, parameters[index])
        self.adam.load_state_dict(state["adam"])
        self.schedule.load_state_dict(state["schedule"])

    def _list_parameters(self) -> list[Tensor]:
        return [parameter for model in self.models.values() for parameter in model.values()]

    def _compute_lr_factor(self, step: int) -> float:
        progress = step / self.total_steps
        decays = {"linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
        warmup = (step + 1) / (self.config.warmup_ratio * self.total_steps + 1)
        return min(warmup, decays.get(self.config.lr_schedule, 1.0))


def _clip_gradients(parameters: Iterable[Tensor]) -> float:
    """Scale the gradients to at most `MAX_GRADIENT_NORM`, and return their norm before that."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    groups = [[x for x in gradients if fsdp.is_sharded(x) == sharded] for sharded in (False, True)]
    norm = math.hypot(*(fsdp.to_float(torch.nn.utils.get_total_norm(group)) for group in groups))
    if not math.isfinite(norm):
        raise InputError(DIVERGENCE_MESSAGE)
    for group in filter(None, groups) if norm > MAX_GRADIENT_NORM else ():
        torch._foreach_div_(group, norm / MAX_GRADIENT_NORM)
    return norm
