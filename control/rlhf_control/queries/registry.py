"""The labellers, by the value that `--labeller` takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast, get_args

import numpy as np

from rlhf.labelling.human import HumanLabeller
from rlhf.labelling.labeller import FunctionLabeller, Labeller
from rlhf.labelling.scripted import Teacher
from rlhf.labelling.server import PageOptions
from rlhf.runtime.importing import is_object_reference
from rlhf_control.envs.base import VectorEnv
from rlhf_control.judge.clip_judge import ClipJudge
from rlhf_control.judge.config import JUDGE_PREFIX
from rlhf_control.judge.labeller import JudgeLabeller
from rlhf_control.queries.function_labeller import calls_render, create_function_labeller
from rlhf_control.queries.labellers import create_scripted_labeller
from rlhf_data import InputError


@dataclass(frozen=True)
class LabellerContext:
    """The parts of a run that a labeller may be built from."""

    name: str
    """The value of `--labeller`."""
    page: PageOptions
    env: VectorEnv
    rng: np.random.Generator
    audit: dict[str, Any]
    """Values to record with each label."""
    judge: ClipJudge | None = None
    """The model that `judge:MODEL` names, on the process that labels."""


@dataclass(frozen=True)
class LabellerType:
    """A labeller's factory, and what a run must know about the labeller before it exists."""

    create_labeller: Callable[[LabellerContext], Labeller]
    is_interactive: bool = False
    reads_true_reward: bool = False
    reads_infos: bool = False
    reads_videos: bool = False
    calls_render: Callable[[str], bool] = lambda name: False
    """Whether it may render clips itself, given the value of `--labeller`."""


def _create_judge_labeller(context: LabellerContext) -> Labeller:
    if not context.judge:  # Only the main process loads the model and submits queries.
        return FunctionLabeller(context.name, list)
    return JudgeLabeller(context.judge, context.audit)


SCRIPTED_LABELLER = LabellerType(
    lambda context: create_scripted_labeller(
        cast(Teacher, context.name), context.rng, context.audit
    ),
    reads_true_reward=True,
)
FUNCTION_LABELLER = LabellerType(
    lambda context: create_function_labeller(context.name, context.env, context.audit),
    reads_infos=True,
    calls_render=calls_render,
)
JUDGE_LABELLER = LabellerType(_create_judge_labeller, reads_videos=True)
LABELLERS = {
    "human": LabellerType(
        lambda context: HumanLabeller(context.page),
        is_interactive=True,
        reads_videos=True,
    ),
    **dict.fromkeys(get_args(Teacher), SCRIPTED_LABELLER),
}


def get_labeller_type(name: str) -> LabellerType:
    """Return the entry for `name`, a key of `LABELLERS`, a judge or a reference to a function."""
    if name in LABELLERS:
        return LABELLERS[name]
    if name.startswith(JUDGE_PREFIX):
        return JUDGE_LABELLER
    if is_object_reference(name):
        return FUNCTION_LABELLER
    raise InputError(
        f"--labeller is {name!r}: give {', '.join(LABELLERS)}, judge:MODEL or FILE.py:FUNCTION"
    )
