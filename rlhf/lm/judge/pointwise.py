"""Soft labels from one rating of each response: K judge calls a query, and no position bias."""

from collections.abc import Sequence
from functools import partial

from rlhf.judging.comparisons import build_pointwise_preference
from rlhf.judging.interface import Judge
from rlhf.judging.scoring import PreparedQuery, Skip, score_queries
from rlhf.lm.judge.prompts import Instructions, format_responses
from rlhf.lm.judge.rationales import score_text_prompts
from rlhf.lm.judge.truncation import TOO_LONG_REASON, select_longest, truncate_context
from rlhf_data import Preference, Query
from rlhf_data.records import format_prompt


def label_pointwise(
    judge: Judge, queries: Sequence[Query], instructions: Instructions
) -> list[Preference | Skip]:
    """Rate each response once, and compare the ratings within each query.

    Args:
        judge: Scores the labels "Yes" and "No".
        queries: Prompts with K >= 2 responses.
        instructions: The question, the few-shot examples and the scoring options.

    Returns:
        For each query, a preference with all K-choose-2 soft comparisons, or a `Skip`.
    """
    prepared_queries = [prepare_pointwise_query(judge, query, instructions) for query in queries]
    build_preference = partial(build_pointwise_preference, judge)
    return score_queries(
        partial(score_text_prompts, judge, instructions), prepared_queries, build_preference
    )


def prepare_pointwise_query(
    judge: Judge, query: Query, instructions: Instructions
) -> PreparedQuery | Skip:
    """Build a prompt for each response of `query` from `instructions`.

    All use the context that fits the token limit of `judge` with the longest response. If none
    does, the result is a `Skip`.
    """
    full_context, responses = format_prompt(query.prompt), format_responses(query)
    build_prompt = instructions.build_pointwise_prompt
    (longest,) = select_longest(judge, responses, 1)
    context = truncate_context(
        judge, instructions, full_context, lambda text: build_prompt(text, longest)
    )
    if context is None:
        return Skip(query, TOO_LONG_REASON)
    prompts = [build_prompt(context, response) for response in responses]
    return PreparedQuery(query, prompts, {"context_cut": context != full_context})
