"""The flags of the control recipes."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from rlhf.labelling.server import PageOptions
from rlhf.runs.config import NonNegativeInt, PositiveInt, RunConfig
from rlhf.runs.saved_config import load_run_config, read_config
from rlhf_control import tasks
from rlhf_control.algorithms.registry import AlgorithmName
from rlhf_control.envs.base import Region
from rlhf_control.hyperparameters import (
    Hyperparameters,
    apply_overrides,
    parse_hyperparameters,
    parse_overrides,
    report_inapplicable_overrides,
)
from rlhf_control.judge.config import ClipJudgeOptions
from rlhf_control.presets import PresetName
from rlhf_control.queries.registry import get_labeller_type
from rlhf_control.tasks import TaskSpec
from rlhf_control.user_code import check_references, convert_callables
from rlhf_data import InputError

INITIAL_HUMAN_LABELS, MAX_INITIAL_HUMAN_FRACTION = 20, 0.25
"""Under the `fast` preset, raters see the policy improve after this many labels."""

ABLATION_OVERRIDES: dict[str, dict[str, Any]] = {
    "random_queries": {"queries.candidates": 1, "queries.rare_share": 0},
    "no_ensemble": {"reward.members": 1, "queries.rare_share": 0},
    "no_online_labels": {"queries.first_share": 1},
    "no_l2": {"reward.l2": 0, "reward.sparsity": 0},
    "one_step_clips": {"queries.clip_steps": 1},
    "regression": {"reward.regression": True},
}


@dataclass(frozen=True, kw_only=True)
class ControlConfig(RunConfig):
    steps: PositiveInt | None = None
    """The budget of environment steps. By default, the preset's."""
    labels: NonNegativeInt | None = None
    """The label budget, including the labels already in --store. By default, the preset's."""
    labeller: str = "oracle"
    """`human` for raters in a browser; the scripted `oracle`; an imperfect scripted teacher (noisy,
    mistake, myopic, skip, equal); a function that scores clips, as FILE.py:NAME; or a
    vision-language model, as judge:MODEL."""
    query_size: Annotated[int, Field(ge=2, le=9)] | None = None
    """The clips that each query ranks. By default 2."""
    algorithm: AlgorithmName | None
    """The policy optimization algorithm."""
    reward: Literal["learned", "true"] = "learned"
    """`true` is the baseline, which trains on the environment's reward and uses no labels."""
    preset: PresetName = "fast"
    """`paper` follows Christiano et al. 2017. `fast` learns in fewer steps on a small machine."""
    store: Path | None = None
    """The directory of labels and clips. By default, `store` in the run directory."""
    without_rater: tuple[str, ...] = ()
    """Exclude the labels of these raters in --store."""
    reward_model: Path | None = None
    """Train on the frozen reward model of this earlier run, with no labels."""
    init_policy: Path | None = None
    """Start from the policy of this earlier run."""
    init_reward: Path | None = None
    """Start from the reward model of this earlier run, and keep training it."""
    reward_network: str | None = None
    """A torch module's class or factory, as FILE.py:NAME, that replaces the reward network."""
    query_selector: str | None = None
    """A function, as FILE.py:NAME, that selects the clips of each query."""
    device: str = "auto"
    """cpu, cuda or cuda:INDEX. `auto` uses a GPU only for image observations."""
    lockstep: bool = False
    """Run the workers sequentially in one thread, so that a seed reproduces a run exactly."""
    tune: tuple[str, ...] = ()
    """Override hyperparameters, as in: --tune policy.entropy=0.02 reward.members=5"""
    question: str | None = None
    """The question that raters or a judge are asked. By default, the task's."""
    page: PageOptions = field(default_factory=PageOptions)
    judge: ClipJudgeOptions = field(default_factory=ClipJudgeOptions)
    record_frames: bool = False
    """Render during training, and store a video of each queried clip, whatever the labeller. A
    labelling function can then call `render()`, and the store can be --fit-labels."""
    random_queries: bool = False
    """Ablation: select queries at random."""
    no_ensemble: bool = False
    """Ablation: one reward model, and therefore random queries."""
    no_online_labels: bool = False
    """Ablation: request every label before the policy starts to learn."""
    no_l2: bool = False
    """Ablation: no penalty on the reward model's weights."""
    one_step_clips: bool = False
    """Ablation: compare single steps."""
    regression: bool = False
    """Ablation: regress on the clips' true returns instead of training on comparisons."""

    def __post_init__(self) -> None:
        convert_callables(self, "labeller", "reward_network", "query_selector")
        get_labeller_type(self.labeller)  # Refuses an unknown name.
        check_references(self, "reward_network", "query_selector")
        if not self.trains_reward_model and (self.init_reward or self.query_selector):
            raise InputError(
                "--reward true and --reward-model train no reward model, so they use no "
                "--init-reward or --query-selector"
            )
        if self.reward == "true" and self.reward_network:
            raise InputError("--reward true uses no --reward-network")
        if self.reward == "true" and (self.reward_model or self.store or not self.is_scripted):
            raise InputError("--reward true uses no --reward-model, --store or --labeller")
        if self.reward_model and (self.store or not self.is_scripted):
            raise InputError("--reward-model is frozen, so it uses no --store or --labeller")
        if self.regression and not self.is_scripted:
            raise InputError("--regression needs a scripted --labeller")
        if self.lockstep and self.is_interactive:
            raise InputError("--lockstep cannot be used with --labeller human")

    @property
    def is_scripted(self) -> bool:
        """Whether `labeller` names a scripted teacher, which reads the true reward."""
        return get_labeller_type(self.labeller).reads_true_reward

    @property
    def is_interactive(self) -> bool:
        """`Labeller.is_interactive` of the labeller that `labeller` names."""
        return get_labeller_type(self.labeller).is_interactive

    @property
    def trains_reward_model(self) -> bool:
        return self.reward == "learned" and not self.reward_model

    def get_extensible_fields(self) -> frozenset[str]:
        names = {"steps", "labels"} if self.trains_reward_model else {"steps"}
        return frozenset(names - parse_overrides(self.tune).keys())  # --tune overrides the flags.

    def create_task(self) -> TaskSpec:
        raise NotImplementedError

    def resolve_hyperparameters(self, task: TaskSpec) -> Hyperparameters:
        """Return the preset of `task`, overridden by the flags and then by `--tune`."""
        flags = {"steps": self.steps, "labels": self.labels, "queries.size": self.query_size}
        overrides: dict[str, Any] = {
            key: value for key, value in flags.items() if value is not None
        }
        if self.is_interactive and self.preset == "fast":
            fraction = INITIAL_HUMAN_LABELS / (self.labels or task.preset["labels"])
            overrides["queries.first_share"] = min(fraction, MAX_INITIAL_HUMAN_FRACTION)
        if self.init_reward:  # A good policy's clips may all tie, and it has a reward to follow.
            overrides["queries.min_untied_labels"] = 0
        for flag, ablation_overrides in ABLATION_OVERRIDES.items():
            if getattr(self, flag):
                overrides |= ablation_overrides
        tune_overrides = parse_overrides(self.tune)
        values = apply_overrides(apply_overrides(task.preset, overrides), tune_overrides)
        hyperparameters = parse_hyperparameters(values)
        report_inapplicable_overrides(tune_overrides, hyperparameters.policy.algorithm)
        return hyperparameters


@dataclass(frozen=True, kw_only=True)
class AtariConfig(ControlConfig):
    job_name = "AtariConfig"

    algorithm: AlgorithmName = "a2c"
    """The policy optimization algorithm."""
    game: str = "pong"
    """beam_rider, breakout, enduro, pong, qbert, seaquest, space_invaders, or any other game."""
    hide: tuple[Region, ...] = ()
    """For other games, the score's region: TOP BOTTOM LEFT RIGHT on the 210 x 160 screen."""

    def create_task(self) -> TaskSpec:
        return tasks.create_atari_task(self.game, self.hide, self.preset, self.algorithm)


@dataclass(frozen=True, kw_only=True)
class MujocoConfig(ControlConfig):
    job_name = "MujocoConfig"

    algorithm: AlgorithmName = "trpo"
    """The policy optimization algorithm."""
    task: Literal[
        "hopper",
        "walker",
        "cheetah",
        "swimmer",
        "ant",
        "reacher",
        "pendulum",
        "double-pendulum",
        "hopper-backflip",
        "cheetah-one-leg",
    ] = "hopper"
    """One of the paper's eight tasks, or one of its two behaviors without a reward function."""

    def create_task(self) -> TaskSpec:
        return tasks.create_mujoco_task(self.task, self.preset, self.algorithm)


@dataclass(frozen=True, kw_only=True)
class CustomConfig(ControlConfig):
    job_name = "CustomConfig"

    algorithm: AlgorithmName | None = None
    """The policy optimization algorithm. By default TRPO, or PPO for image observations."""
    env: str
    """A Gymnasium id, or a function that creates the environment: MODULE:NAME or FILE.py:NAME."""
    env_kwargs: str = "{}"
    """Keyword arguments for the environment, as a JSON object, such as '{"g": 9.8}'."""
    flatten_nested_images: bool = False
    """Treat stacks of color frames, and images in a Tuple, as vectors instead of images."""
    horizon: PositiveInt = 1000
    """The time limit of an environment that has none."""
    env_processes: PositiveInt | None = None
    """The processes that step the environment's copies. By default, one per CPU if a step takes
    over 0.25 ms, and otherwise 1."""

    def __post_init__(self) -> None:
        convert_callables(self, "env")
        super().__post_init__()

    def create_task(self) -> TaskSpec:
        # Deferred, because they load MuJoCo.
        from rlhf_control.envs.factory import EnvDefinition
        from rlhf_control.envs.process_count import GymnasiumEnvFactory

        try:
            kwargs = {**json.loads(self.env_kwargs)}
        except ValueError, TypeError:
            raise InputError(f"--env-kwargs must be a JSON object, not {self.env_kwargs}") from None
        definition = EnvDefinition(self.env, kwargs, self.horizon, self.flatten_nested_images)
        task = tasks.create_custom_task(definition, self.preset, self.algorithm)
        return replace(task, create_env=GymnasiumEnvFactory(definition, self.env_processes))


def load_control_config(run_directory: Path) -> ControlConfig:
    """Return the config of the control run in `run_directory`."""
    job_name = read_config(run_directory)["job"]
    for config_class in AtariConfig, MujocoConfig, CustomConfig:
        if config_class.get_job_name() == job_name:
            return load_run_config(run_directory, config_class)
    raise InputError(f"{run_directory} is not a control run: its job is {job_name}")
