"""Resolving a value of `--reward`."""

from rlhf.lm.data.options import RenderOptions
from rlhf.lm.modeling.hub import load_config
from rlhf.lm.rewards.functions import FunctionReward
from rlhf.lm.rewards.interface import Reward, RewardFunction
from rlhf.runtime.importing import import_object, is_object_reference
from rlhf_data import InputError

JUDGE_PREFIX = "judge:"


def load_reward(
    name: str,
    label: str | None = None,
    rubric: str | None = None,
    exact: bool = False,
    options: RenderOptions | None = None,
) -> Reward:
    """Load a reward, which is callable as `reward(prompts, responses)`.

    Args:
        name: `FILE.py:FUNCTION`, `MODULE:FUNCTION`, `judge:MODEL`, or a reward model or classifier.
        label: For a classifier, the label whose log-odds are the score.
        rubric: For a judge, what to rate: text, or `@FILE`.
        exact: Run a model in float32, even on hardware that has bfloat16.
        options: How a model renders its input.
    """
    if name.startswith(JUDGE_PREFIX):
        from rlhf.lm.judge.config import read_rubric
        from rlhf.lm.judge.rating import RatingReward

        template_date = options.template_date if options else None
        judge = RatingReward(name.removeprefix(JUDGE_PREFIX), read_rubric(rubric), template_date)
        return FunctionReward(judge, name)
    if is_object_reference(name):
        return wrap_function(import_object(name), name.rpartition(":")[2])
    from rlhf.lm.modeling.architectures import is_classifier
    from rlhf.lm.rewards.models import ClassifierReward, ScalarHeadReward

    if not is_classifier(config := load_config(name)):
        raise InputError(f"{name} has no classification head: train one with the lm_reward recipe")
    if config.num_labels == 1:
        return ScalarHeadReward(name, exact, options)
    return ClassifierReward(name, label, exact, options)


def is_model_name(name: str) -> bool:
    """Return whether `load_reward(name)` loads model weights."""
    return name.startswith(JUDGE_PREFIX) or not is_object_reference(name)


def wrap_function(function: RewardFunction, name: str | None = None) -> Reward:
    """Return `function` as a `Reward` called `name`, or unchanged if it already is one."""
    return function if isinstance(function, Reward) else FunctionReward(function, name)
