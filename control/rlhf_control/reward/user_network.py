"""The user's own module as an ensemble member: `--reward-network`."""

import torch
from torch import Tensor, nn

from rlhf.runtime.importing import import_object
from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.normalizer import NormalizedObservation, ObservationNormalizer
from rlhf_data import InputError


class UserRewardNetwork(nn.Module):
    """Adapts the module that the function or class `reference` creates for `spec`."""

    def __init__(self, spec: EnvSpec, reference: str) -> None:
        super().__init__()
        self.reference, factory = reference, import_object(reference)
        self.user_module = None if isinstance(factory, nn.Module) else factory(spec)
        if not isinstance(self.user_module, nn.Module):
            raise InputError(
                f"reward_network {reference} must be a class or function that takes an EnvSpec and "
                "returns a new torch.nn.Module"
            )
        with torch.no_grad():  # This checks the output's shape, and initializes lazy layers.
            self.eval()(*_create_example_inputs(spec))
        self.train()

    def forward(self, inputs: NormalizedObservation, actions: Tensor) -> Tensor:
        """Return raw rewards [B, 1] for B `inputs` and their `actions` [B, action_size]."""
        assert self.user_module is not None
        # Copied, because all members receive the same tensors, and one may modify them.
        images = [image.to(torch.float32, copy=True) for image in inputs.images]
        observations = NormalizedObservation(images, inputs.vector.float().clone())
        rewards = self.user_module(observations, actions.float().clone())
        shape = tuple(rewards.shape) if isinstance(rewards, Tensor) else type(rewards).__name__
        if shape not in ((len(actions),), (len(actions), 1)):
            raise InputError(
                f"reward_network {self.reference} must return a tensor of shape [B] or [B, 1], but "
                f"for B = {len(actions)} it returned {shape}"
            )
        return rewards.float().reshape(-1, 1)


@torch.no_grad()
def check_user_network(spec: EnvSpec, reference: str) -> None:
    """Raise `InputError` unless the modules of `reference` for `spec` can be trained and saved."""
    first, second = (UserRewardNetwork(spec, reference).eval() for _ in range(2))
    parameters = [parameter for parameter in first.parameters() if parameter.requires_grad]
    if not parameters or set(parameters) & set(second.parameters()):
        raise InputError(f"reward_network {reference} must create new trainable parameters")
    second.load_state_dict(first.state_dict())
    inputs = _create_example_inputs(spec)
    if not torch.allclose(first(*inputs), second(*inputs)):
        raise InputError(
            f"two modules of reward_network {reference} with the same state_dict return different "
            "or NaN rewards in eval mode: keep random constants in register_buffer"
        )


def _create_example_inputs(spec: EnvSpec) -> tuple[NormalizedObservation, Tensor]:
    observations = torch.linspace(0, 1, 3 * spec.observation_size).view(3, -1)
    return ObservationNormalizer(spec)(observations), torch.eye(3, spec.action_size)
