"""The checks that precede a control run, so that invalid input leaves no run directory."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from rlhf.runs.files import CHECKPOINT
from rlhf.runtime import distributed
from rlhf.runtime.devices import get_default_device
from rlhf_control import weights
from rlhf_control.algorithms.registry import ALGORITHMS
from rlhf_control.config import ControlConfig
from rlhf_control.devices import select_device
from rlhf_control.envs.base import RenderError, VectorEnvOptions
from rlhf_control.hyperparameters import SETTINGS_FILE, load_hyperparameters
from rlhf_control.judge.clip_judge import ClipJudge
from rlhf_control.judge.config import JUDGE_PREFIX, ClipJudgeOptions
from rlhf_control.judge.prompts import ClipPrompts
from rlhf_control.plan import RunPlan
from rlhf_control.run_store import check_existing_labels
from rlhf_control.serialization import find_config_mismatch
from rlhf_control.tasks import TaskSpec
from rlhf_control.user_code import hash_source_file
from rlhf_data import InputError

ARCHITECTURE_KEYS = ("network", "critic", "shared_critic", "value_scale")


def create_run_plan(config: ControlConfig, budgets: Mapping[str, Any] | None = None) -> RunPlan:
    """Resolve `config`, or raise `InputError` if the run could not succeed.

    `budgets` has the raised `steps` and `labels` of a finished run that is being extended.
    """
    has_judge = config.labeller.startswith(JUDGE_PREFIX)
    if config.judge != ClipJudgeOptions() and not has_judge:
        raise InputError("a judge's flags, such as --url, need --labeller judge:MODEL")
    task = config.create_task()
    if config.resume and (config.out / SETTINGS_FILE).exists():  # The preset may have changed.
        hyperparameters = load_hyperparameters(config.out, task.preset)
    else:
        hyperparameters = config.resolve_hyperparameters(task)
    hyperparameters = replace(hyperparameters, **(budgets or {}))
    with closing(task.create_env(VectorEnvOptions(num_envs=1))) as env:
        spec = env.spec
    plan = RunPlan(
        config,
        task,
        hyperparameters,
        spec,
        select_device(config.device, spec),
        find_render_error(task),
        labeller_hash=None if has_judge else hash_source_file(config.labeller),
    )
    _check_environment(plan)
    if config.reward_model:
        reward = weights.load_reward(config.reward_model, task.name, config.reward_network)
        reward.ensemble.spec.check_compatible(spec)
    if not (config.out / CHECKPOINT).exists():
        _check_initial_policy(plan)
    if config.trains_reward_model and distributed.is_main_process():
        plan = _load_judge(plan) if has_judge else plan
        check_existing_labels(plan, is_extension=bool(budgets))
    if has_judge:  # Every process checks it against a resumed run's.
        plan = replace(plan, labeller_hash=distributed.broadcast_object(plan.labeller_hash))
    return plan


def find_render_error(task: TaskSpec) -> RenderError | None:
    """Render one frame of `task`, and return the error if that fails."""
    try:
        with closing(task.create_env(VectorEnvOptions(num_envs=1, num_rendered_envs=1))) as env:
            env.reset()
            env.step(env.spec.sample_actions(1, np.random.default_rng(0)))
            env.render_frames(env.get_render_states(), for_labelling=False)
    except RenderError as error:
        return error
    return None


def _load_judge(plan: RunPlan) -> RunPlan:
    config, task = plan.config, plan.task
    prompts = ClipPrompts(config.question or task.question, task.instructions, config.judge)
    device = get_default_device() if config.device == "auto" else plan.device
    judge = ClipJudge(config.labeller.removeprefix(JUDGE_PREFIX), prompts, device)
    return replace(plan, judge=judge, labeller_hash=judge.compute_fingerprint())


def _check_environment(plan: RunPlan) -> None:
    config, task, hyperparameters = plan.config, plan.task, plan.hyperparameters
    ALGORITHMS[hyperparameters.policy.algorithm][0].check_spec(plan.spec)
    if hyperparameters.policy.num_envs < distributed.get_world_size():
        raise InputError(
            f"{distributed.get_world_size()} processes need as many environments: "
            "raise --tune policy.environments=N"
        )
    if hyperparameters.train_time_limit_range and not task.supports_time_limit_range:
        raise InputError(f"train_time_limit_range is only for MuJoCo tasks, not for {task.name}")
    if config.is_interactive and plan.render_error:
        raise InputError(f"raters need to see the clips, but {plan.render_error}")
    if plan.stores_videos and plan.render_error:
        flag = "--record-frames" if config.record_frames else f"--labeller {config.labeller}"
        raise InputError(f"{flag} needs rendered frames, but {plan.render_error}")
    uses_scripted_labels = (
        config.trains_reward_model and hyperparameters.labels and config.is_scripted
    )
    if (uses_scripted_labels or config.reward == "true") and not task.has_reward:
        raise InputError(
            f"{task.name} has no reward, which scripted labels and --reward true need: "
            "use --labeller human or --labeller FILE.py:FUNCTION"
        )


def _check_initial_policy(plan: RunPlan) -> None:
    if not (run := plan.config.init_policy):
        return
    policy = weights.load_actor_critic(run, plan.task.name)
    policy.spec.check_compatible(plan.spec)
    algorithm = plan.hyperparameters.policy.algorithm
    if type(policy) is not ALGORITHMS[algorithm][0].policy_class:
        raise InputError(
            f"--init-policy {run} was trained by {policy.config.algorithm}, whose networks differ "
            f"from those of {algorithm}"
        )
    requested = plan.hyperparameters.policy
    if mismatch := find_config_mismatch(policy.config, requested, ARCHITECTURE_KEYS):
        key, value = mismatch
        raise InputError(
            f"--init-policy {run} has a different policy.{key}: use that run's --preset and "
            f"--algorithm, or --tune 'policy.{key}={value}'"
        )
