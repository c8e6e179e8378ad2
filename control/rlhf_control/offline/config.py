"""The flags and the hyperparameters of `clip_reward`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from rlhf.runs.config import PositiveInt, RunConfig
from rlhf_control.envs.base import EnvSpec
from rlhf_control.hyperparameters import apply_overrides, parse_overrides
from rlhf_control.presets import load_preset
from rlhf_control.reward.config import RewardConfig
from rlhf_control.serialization import parse_config
from rlhf_control.user_code import check_references, convert_callables
from rlhf_data import InputError


@dataclass(frozen=True, kw_only=True)
class ClipRewardConfig(RunConfig):
    job_name = "ClipRewardConfig"
    data_parallel: ClassVar[bool] = False

    data: Path | None = None
    """The store of labelled clips to train on. Required."""
    eval_data: Path | None = None
    """The store to evaluate on. Its labels that share a step with --data are left out."""
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Without --eval-data, the fraction of the labels in use that is held out."""
    epochs: PositiveInt | None = None
    """The passes over the training labels. By default, `reward.first_epochs`."""
    without_rater: tuple[str, ...] = ()
    """Exclude the labels of these raters."""
    reward_network: str | None = None
    """A torch module's class or factory, as FILE.py:NAME, that replaces the reward network."""
    device: str = "auto"
    """cpu, cuda or cuda:INDEX. `auto` uses a GPU only for image observations."""
    tune: tuple[str, ...] = ()
    """Override the reward model's hyperparameters, as in: --tune reward.members=5"""

    def __post_init__(self) -> None:
        convert_callables(self, "reward_network")
        check_references(self, "reward_network")

    def resolve_reward_config(self, spec: EnvSpec, label_count: int) -> RewardConfig:
        """Return `custom_env`'s reward hyperparameters for `spec`, to use `label_count` labels."""
        table = "custom-image" if spec.image_shapes else "custom-vector"
        values = {"reward": load_preset("fast", [table], "ppo")["reward"]}
        overrides = {"reward.window": label_count}
        if self.epochs:
            overrides["reward.first_epochs"] = self.epochs
        tune_overrides = parse_overrides(self.tune)
        for key in tune_overrides:
            if not key.startswith("reward.") or key == "reward.window":
                raise InputError(f"--tune {key} does not apply to stored clips")
        values = apply_overrides(apply_overrides(values, overrides), tune_overrides)
        return parse_config(RewardConfig, values["reward"], "reward.")
