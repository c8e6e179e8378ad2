"""`lm_rlhf`: the loop of Christiano et al. 2017 for a language model, optimized by GRPO."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rlhf.judging.head import MIN_PROMPTS
from rlhf.labelling.human import HumanLabeller
from rlhf.labelling.labeller import FunctionLabeller, Labeller
from rlhf.lm.feedback.config import RLHFConfig
from rlhf.lm.feedback.ensemble import HeadEnsembleReward
from rlhf.lm.feedback.rounds import FeedbackRounds
from rlhf.lm.grpo import GRPO
from rlhf.lm.judge.config import JudgeConfig
from rlhf.lm.judge.labeller import create_judge_labeller
from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.lm.rewards import WeightedRewards, rank_by_reward
from rlhf.lm.rewards.functions import FunctionReward
from rlhf.lm.rewards.loading import JUDGE_PREFIX
from rlhf.lm.training.jobs import prepare_run
from rlhf.lm.training.online import OnlineTrainer
from rlhf.lm.training.online_job import load_online_task
from rlhf.runs.directory import RunDirectory
from rlhf_data import InputError, Store


def train_rlhf(config: RLHFConfig) -> dict[str, Any]:
    """Alternate between labelling the policy's responses and optimizing the reward fitted to them.

    Args:
        config: The flags of the `lm_rlhf` recipe.

    Returns:
        The run's summary.
    """
    config, run = prepare_run(config)
    if summary := run.load_summary():
        return summary
    labeller, held_out_rewards = _create_labeller(config, run)
    backbone = config.reward_model or config.model
    reward = HeadEnsembleReward(backbone, config.get_reward_options(run.start_date), config.seed)
    policy, data, task = load_online_task(config, run, WeightedRewards([reward]))
    if len(data.training) < MIN_PROMPTS:
        raise InputError(
            f"fitting a reward needs at least {MIN_PROMPTS} training prompts, and --data has "
            f"{len(data.training)}"
        )
    task = replace(task, held_out_rewards=held_out_rewards)
    torch.manual_seed(config.seed)
    algorithm = GRPO(policy, config)
    with run, ExitStack() as stack:
        data.register_inputs(run, config)
        run.check_input_fingerprints(reward=get_model_fingerprint(backbone))
        store = Store.create(run.directory / "store", {"kind": "text", "question": config.question})
        rounds = FeedbackRounds(policy, task, reward, labeller, store, run)
        stack.enter_context(labeller.accept_answers(store))
        results = OnlineTrainer(policy, algorithm, task, config, run, rounds).train()
        policy.save(run.directory / "model")
        if reward.is_fitted:
            reward.save(run.directory / "reward_model")
        else:
            print(
                "No round's labels had signal, so model/ is unchanged and there is no "
                "reward_model/. Try more --labels."
            )
        last_round = rounds.history[-1]
        return run.finish(
            **results,
            labels=last_round["labels"],
            skipped=store.get_counts()["skips"],
            new_label_accuracy=last_round["accuracy"],
            new_label_accuracy_interval=last_round["accuracy_interval"],
            trained_rounds=sum(metrics["has_signal"] for metrics in rounds.history),
            **data.summary,
            reward_cut=dict(reward.truncation_counts),
        )


def _create_labeller(
    config: RLHFConfig, run: RunDirectory
) -> tuple[Labeller, dict[str, WeightedRewards]]:
    """Return the labeller and, if it ranks by a reward, that reward under the name `gold`."""
    if config.labeller == "human":
        return HumanLabeller(config.page), {}
    if config.labeller.startswith(JUDGE_PREFIX):
        judge = JudgeConfig(model=config.labeller.removeprefix(JUDGE_PREFIX), rubric=config.rubric)
        instructions = judge.create_instructions()
        return create_judge_labeller(judge.create_judge(run.start_date), instructions), {}
    options = config.get_reward_options(run.start_date)
    gold = WeightedRewards([config.labeller], label=config.reward_label, options=options)
    if gold.required_columns:
        raise InputError(
            f"--labeller receives prompts and responses only, and {config.labeller} needs the "
            f"data column {min(gold.required_columns)!r}"
        )
    if isinstance(function := gold.functions[0], FunctionReward) and function.needs_token_ids:
        raise InputError(
            f"--labeller receives prompts and responses only, and {config.labeller} needs "
            "completion_ids"
        )
    name = f"scripted-{gold.names[0]}"
    label_queries = partial(rank_by_reward, function, labeller=name)
    return FunctionLabeller(name, label_queries), {"gold": gold}
