"""The weight files of a run. Each has its normalizers, and the config that rebuilds its network."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlhf.runs.checkpoint import load_state, save_state
from rlhf.runs.config import to_json
from rlhf.runtime.importing import create_reference
from rlhf_control.algorithms.policy import Policy
from rlhf_control.algorithms.registry import create_policy, parse_policy_config
from rlhf_control.envs.base import EnvSpec
from rlhf_control.modules.state_dict import export_state_dict, import_state_dict
from rlhf_control.reward.config import RewardConfig
from rlhf_control.reward.ensemble import RewardEnsemble
from rlhf_control.reward.source import LearnedReward
from rlhf_control.serialization import parse_config
from rlhf_control.tasks import CUSTOM_PREFIX
from rlhf_data import InputError

POLICY_FILE, REWARD_FILE = "policy.safetensors", "reward.safetensors"


def save_policy(directory: Path, policy: Policy, task_name: str) -> None:
    """Write `policy` and the `task_name` that it was trained on to `POLICY_FILE` in `directory`."""
    save_state(directory / POLICY_FILE, _serialize_network(policy, task_name))


def save_reward(directory: Path, reward: LearnedReward, task_name: str) -> None:
    """Write `reward` with its postprocessor and `task_name` to `REWARD_FILE` in `directory`."""
    postprocessor = {"postprocessor": reward.postprocessor.state_dict()}
    state = _serialize_network(reward.ensemble, task_name) | postprocessor
    if user_network := reward.ensemble.user_network:
        state["user_network"] = str(user_network)
    save_state(directory / REWARD_FILE, state)


def load_actor_critic(run: Path | str, task_name: str | None = None) -> Policy:
    """Load the policy of `run`, a run directory or its policy file.

    If `task_name` is given, a policy for another built-in task is refused.
    """
    saved = load_state(_find_weights(Path(run), POLICY_FILE))
    _check_same_task(run, saved["problem"], task_name or saved["problem"])
    spec, config = parse_config(EnvSpec, saved["spec"]), parse_policy_config(saved["settings"])
    policy = create_policy(spec, config)
    import_state_dict(policy, saved["weights"])
    return policy.eval()


def load_reward(
    run: Path | str,
    task_name: str | None = None,
    user_network: str | Callable[..., Any] | None = None,
) -> LearnedReward:
    """Load the reward that `run` last trained its policy on.

    Args:
        run: A run directory, or its reward file.
        task_name: If given, a reward for another built-in task is refused.
        user_network: The run's `reward_network`, if it had one. A weights file never causes an
            import by itself.
    """
    path = _find_weights(Path(run), REWARD_FILE)
    saved = load_state(path)
    _check_same_task(run, saved["problem"], task_name or saved["problem"])
    spec = parse_config(EnvSpec, saved["spec"])
    config = parse_config(RewardConfig, saved["settings"], "reward.")
    if (saved_network := saved.get("user_network")) and not user_network:
        raise InputError(f"{run} needs its reward_network, {saved_network}: give that again")
    reference = create_reference(user_network) if callable(user_network) else user_network
    ensemble = RewardEnsemble(spec, config, reference if saved_network else None)
    try:
        import_state_dict(ensemble, saved["weights"])
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} does not match the reward network: {cause:.300}") from error
    reward = LearnedReward(ensemble)
    if "postprocessor" in saved:
        reward.postprocessor.load_state_dict(saved["postprocessor"])
    else:  # Releases up to 0.5.0 did not save it. The mean, which is 0, replaces the median.
        reward.postprocessor.has_terminated = bool(ensemble.terminal_reward.any())
        if (policy_path := path.with_name(POLICY_FILE)).is_file():
            reward.postprocessor.dead_zone = load_actor_critic(policy_path).config.dead_zone
    return reward


def _check_same_task(run: Path | str, trained_task: str, requested_task: str) -> None:
    """Refuse two different built-in tasks. A custom environment may be equivalent to any task."""
    names = {trained_task, requested_task}
    if len(names) > 1 and not any(name.startswith(CUSTOM_PREFIX) for name in names):
        raise InputError(f"{run} was trained on {trained_task}, not on {requested_task}")


def _serialize_network(network: Policy | RewardEnsemble, task_name: str) -> dict[str, Any]:
    return {
        "problem": task_name,
        "spec": to_json(network.spec),
        "settings": to_json(network.config),
        "weights": export_state_dict(network),
    }


def _find_weights(run: Path, file_name: str) -> Path:
    path = run if run.name == file_name else run / file_name
    if not path.is_file():
        raise InputError(f"{path} does not exist: give the directory of a finished control run")
    return path
