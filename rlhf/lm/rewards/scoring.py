"""Scoring and ranking by one reward."""

from collections.abc import Sequence
from itertools import islice

from rlhf.lm.rewards.interface import RewardBatch, RewardFunction
from rlhf.lm.rewards.loading import wrap_function
from rlhf_data import InputError, Preference, Prompt, Query, Response
from rlhf_data.records import get_responses


def compute_rewards(
    reward: RewardFunction, prompts: Sequence[Prompt], responses: Sequence[Response | str]
) -> list[float]:
    """Return a finite score for every response, computed in this process.

    Args:
        reward: A result of `load_reward`, or a reward function.
        prompts: One prompt for each response.
        responses: Whole assistant turns, or reply strings.
    """
    wrapped = wrap_function(reward)
    scores = wrapped.compute_scores(RewardBatch.from_rows(prompts, responses))
    if None in scores:
        raise InputError(f"the reward {wrapped.name} returned None where a number is required")
    return [score for score in scores if score is not None]


def rank_by_reward(
    reward: RewardFunction, queries: Sequence[Query], labeller: str
) -> list[Preference]:
    """Return one ranking for each query, in which the higher score wins and equal scores tie.

    Args:
        reward: A result of `load_reward`, or a reward function.
        queries: The responses to rank.
        labeller: The name stored with each ranking.
    """
    prompts = [query.prompt for query in queries for _ in query.items]
    responses = [response for query in queries for response in get_responses(query)]
    scores = iter(compute_rewards(reward, prompts, responses))
    return [
        Preference.ranking(query, list(islice(scores, len(query.items))), labeller)
        for query in queries
    ]
