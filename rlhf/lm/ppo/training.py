"""The PPO job."""

from dataclasses import replace
from typing import Any

from rlhf.lm.config import PPOConfig
from rlhf.lm.data.datasets import tokenize_demonstrations
from rlhf.lm.data.rows import RowReader
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.ppo.algorithm import PPO
from rlhf.lm.rewards import RewardFunction, WeightedRewards
from rlhf.lm.training.jobs import prepare_run
from rlhf.lm.training.online_job import run_online_job
from rlhf_data.sources import Columns


def train_ppo(config: PPOConfig, reward: RewardFunction | None = None) -> dict[str, Any]:
    """Optimize a policy against reward models, classifiers, judges or functions.

    Args:
        config: The flags of the `lm_ppo` recipe.
        reward: A function that replaces `config.reward`, which is then only its name.

    Returns:
        The run's summary.
    """
    config, run = prepare_run(config)
    if summary := run.load_summary():
        return summary
    if reward:
        config = replace(config, reward=(reward,))  # type: ignore[arg-type]
    ptx_reader = RowReader(Columns())
    ptx_rows = ptx_reader.read_records([config.ptx_data] if config.ptx_data else [])

    def create_algorithm(policy: CausalLMPolicy, rewards: WeightedRewards) -> PPO:
        ptx_data = tokenize_demonstrations(ptx_rows, policy.prompt_tokenizer)
        if config.ptx_data:
            ptx_reader.report_counts(len(ptx_data))
        return PPO(policy, rewards, config, ptx_data, config.ptx_weight)

    ptx_input = {"ptx_data": [row.record for row in ptx_rows]}
    return run_online_job(config, run, create_algorithm, ptx_input)
