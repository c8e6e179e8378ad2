"""The algorithms, by the name that `--algorithm` takes."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import torch

from rlhf_control.algorithms.a2c import A2C, A2CConfig
from rlhf_control.algorithms.base import Algorithm
from rlhf_control.algorithms.config import PolicyConfig
from rlhf_control.algorithms.policy import Policy
from rlhf_control.algorithms.ppo import PPO, PPOConfig
from rlhf_control.algorithms.sac import SAC, SACConfig
from rlhf_control.algorithms.trpo import TRPO, TRPOConfig
from rlhf_control.envs.base import EnvSpec
from rlhf_control.serialization import get_stored_keys, parse_config
from rlhf_data import InputError

AlgorithmName = Literal["a2c", "trpo", "ppo", "sac"]

ALGORITHMS: dict[str, tuple[type[Algorithm[Any, Any]], type[PolicyConfig]]] = {
    "a2c": (A2C, A2CConfig),
    "ppo": (PPO, PPOConfig),
    "trpo": (TRPO, TRPOConfig),
    "sac": (SAC, SACConfig),
}


def create_algorithm(
    spec: EnvSpec, config: PolicyConfig, device: torch.device | str = "cpu"
) -> Algorithm[Any, Any]:
    """Return the algorithm that `config` belongs to, with a new policy for `spec` on `device`."""
    return ALGORITHMS[config.algorithm][0](spec, config, device)


def create_policy(spec: EnvSpec, config: PolicyConfig) -> Policy:
    """Return a new policy for `spec`, of the algorithm that `config` belongs to."""
    policy: Policy = ALGORITHMS[config.algorithm][0].policy_class(spec, config)
    return policy


@cache
def get_inapplicable_keys(algorithm: str) -> frozenset[str]:
    """Return the `policy` keys that other algorithms have and `algorithm` does not."""
    keys = {name: get_stored_keys(config_class) for name, (_, config_class) in ALGORITHMS.items()}
    return frozenset[str]().union(*keys.values()) - keys[algorithm]


def parse_policy_config(values: Mapping[str, Any]) -> PolicyConfig:
    """Return the config of `values["algorithm"]`. Other algorithms' keys are ignored."""
    algorithm = str(values.get("algorithm"))
    if algorithm not in ALGORITHMS:
        raise InputError(f"policy.algorithm is {algorithm!r}: choose from {', '.join(ALGORITHMS)}")
    inapplicable_keys = get_inapplicable_keys(algorithm)
    applicable = {key: value for key, value in values.items() if key not in inapplicable_keys}
    return parse_config(ALGORITHMS[algorithm][1], applicable, prefix="policy.")
