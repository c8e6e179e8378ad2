"""The reward model that a run starts from: `--init-reward`."""

from rlhf_control.plan import RunPlan
from rlhf_control.reward.source import LearnedReward
from rlhf_control.serialization import find_config_mismatch
from rlhf_control.weights import load_reward
from rlhf_data import InputError


def load_initial_reward(plan: RunPlan) -> LearnedReward | None:
    """Load the reward that `--init-reward` names in `plan`, if it has the run's architecture."""
    config = plan.config
    if not (run := config.init_reward):
        return None
    reward = load_reward(run, plan.task.name, config.reward_network)
    reward.ensemble.spec.check_compatible(plan.spec)
    if config.reward_network and not reward.ensemble.user_network:
        raise InputError(f"--init-reward {run} has the built-in network: remove --reward-network")
    keys = ("members",) if config.reward_network else ("members", "network", "reads_actions")
    if mismatch := find_config_mismatch(reward.ensemble.config, plan.hyperparameters.reward, keys):
        key, value = mismatch
        raise InputError(
            f"--init-reward {run} has a different reward.{key}: use that run's --preset, or "
            f"--tune 'reward.{key}={value}'"
        )
    return reward
