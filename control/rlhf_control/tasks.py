"""The tasks that a run can train on: their environments, their presets and their questions."""

import json
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from rlhf_control.algorithms.registry import AlgorithmName
from rlhf_control.envs.base import Region, VectorEnvFactory, VectorEnvOptions
from rlhf_control.hyperparameters import apply_overrides
from rlhf_control.presets import PresetName, load_preset
from rlhf_control.user_code import hash_source_file, normalize_reference

if TYPE_CHECKING:
    from rlhf_control.envs.factory import EnvDefinition

MAX_BUFFER_BYTES = 200_000_000
ENDURO_KEEP_PACE = "enduro-keep-pace"
CUSTOM_PREFIX = "custom/"
LOCOMOTION_INSTRUCTIONS = "The camera follows the agent, so judge its speed by the floor's motion."
STATIONARY_INSTRUCTIONS = "The agent drives the arm or the cart. Judge the whole clip, not its end."


@dataclass(frozen=True)
class TaskSpec:
    name: str
    """Identifies the task in stores and weights."""
    question: str
    create_env: VectorEnvFactory
    preset: dict[str, Any]
    """Nested hyperparameter values, under their stored keys."""
    instructions: str = ""
    """Tells raters which object is the agent, and what to look at."""
    max_rendered_envs: int = 4
    """Only this many environments provide the clips that raters see."""
    has_reward: bool = True
    supports_time_limit_range: bool = False
    source_hash: str | None = None
    """The hash of the file that defines a custom environment."""


def normalize_task_name(name: str) -> str:
    """Return `name` without the directory of a custom environment's file."""
    reference = name.removeprefix(CUSTOM_PREFIX)
    return name if reference == name else CUSTOM_PREFIX + normalize_reference(reference)


# Each function imports its own simulator, so that a run loads only one.


def create_atari_task(
    game: str, masked_regions: tuple[Region, ...], preset: PresetName, algorithm: AlgorithmName
) -> TaskSpec:
    """Return the task for an Atari game.

    Args:
        game: The game's name, or `ENDURO_KEEP_PACE`.
        masked_regions: The screen regions to set to zero. Empty selects the game's known score
            regions, which `ENDURO_KEEP_PACE` always uses.
        preset: The set of hyperparameters to load.
        algorithm: Selects the preset's policy hyperparameters.
    """
    from rlhf_control.envs.atari import games
    from rlhf_control.envs.atari.enduro import EnduroKeepPaceEnv
    from rlhf_control.envs.atari.env import AtariEnv

    if game == ENDURO_KEEP_PACE:
        question = "In which clip does the car stay beside other cars for longer?"
        instructions = "The agent is the car at the bottom. It should neither pass nor fall behind."
        create_env: VectorEnvFactory = partial(
            EnduroKeepPaceEnv, "enduro", games.SCORE_REGIONS["enduro"]
        )
    else:
        game, question = games.resolve_rom_id(game), "In which clip does the agent play better?"
        if not masked_regions and game not in games.SCORE_REGIONS:
            print(f"Masking the top of the screen. If {game} has its score elsewhere, use --hide.")
        regions = masked_regions or games.SCORE_REGIONS.get(game, games.DEFAULT_SCORE_REGIONS)
        create_env = partial(AtariEnv, game, regions)
        instructions = games.INSTRUCTIONS.get(game, games.DEFAULT_INSTRUCTIONS)
    values = load_preset(preset, [game, "atari"], algorithm)
    return TaskSpec(f"atari/{game}", question, create_env, values, instructions)


def create_mujoco_task(name: str, preset: PresetName, algorithm: AlgorithmName) -> TaskSpec:
    """Return the MuJoCo task or behavior `name`, with the values of `preset` for `algorithm`."""
    from rlhf_control.envs.mujoco.behaviors import BEHAVIORS
    from rlhf_control.envs.mujoco.env import MujocoEnv
    from rlhf_control.envs.mujoco.tasks import TASKS

    task = (TASKS | BEHAVIORS)[name]
    return TaskSpec(
        f"mujoco/{name}",
        task.question,
        partial(MujocoEnv, task),
        load_preset(preset, [name], algorithm),
        LOCOMOTION_INSTRUCTIONS if task.is_locomotion else STATIONARY_INSTRUCTIONS,
        max_rendered_envs=1024,  # A render state is only a vector of joint positions.
        supports_time_limit_range=True,
    )


def create_custom_task(
    definition: EnvDefinition, preset: PresetName, algorithm: AlgorithmName | None
) -> TaskSpec:
    """Probe a Gymnasium environment, and fit the preset to its observations and time limit.

    Args:
        definition: The environment to create.
        preset: The set of hyperparameters to load.
        algorithm: None selects PPO for image observations, and otherwise TRPO.
    """
    from rlhf_control.envs.gymnasium import GymnasiumEnv, probe_env

    create_env = partial(GymnasiumEnv, definition)
    probe = probe_env(create_env(VectorEnvOptions(num_envs=1)))
    if probe.spec.image_shapes:
        values = load_preset(preset, ["custom-image"], algorithm or "ppo")
    else:
        values = load_preset(preset, ["custom-vector"], algorithm or "trpo")
    limits = {
        "footage_steps": MAX_BUFFER_BYTES // probe.spec.frame_bytes + 1,
        "clip_steps": max(1, probe.min_time_limit // 2),
    }
    overrides = {f"queries.{key}": min(values["queries"][key], limits[key]) for key in limits}
    suffix = f" {json.dumps(definition.kwargs, sort_keys=True)}" if definition.kwargs else ""
    return TaskSpec(
        normalize_task_name(CUSTOM_PREFIX + definition.name) + suffix,
        "In which clip does the agent do better?",
        create_env,
        apply_overrides(values, overrides),
        has_reward=probe.has_reward,
        source_hash=hash_source_file(definition.name),
    )
