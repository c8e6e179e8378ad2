"""Soft labels for responses from the logits of "1" and "2", averaged over both orders."""

from collections.abc import Sequence
from functools import partial

from rlhf.judging.comparisons import build_pairwise_preference, list_display_orders
from rlhf.judging.interface import Judge
from rlhf.judging.scoring import PreparedQuery, score_queries
from rlhf.judging.scoring import Skip as Skip
from rlhf.lm.judge.prompts import Instructions, format_responses
from rlhf.lm.judge.rationales import score_text_prompts
from rlhf.lm.judge.truncation import TOO_LONG_REASON, select_longest, truncate_context
from rlhf_data import Preference, Query
from rlhf_data.records import format_prompt


def label(
    judge: Judge, queries: Sequence[Query], instructions: Instructions
) -> list[Preference | Skip]:
    """Label every pair of responses in each query.

    Args:
        judge: Scores the labels "1" and "2".
        queries: Prompts with K >= 2 responses.
        instructions: The preamble, the few-shot examples and the scoring options.

    Returns:
        For each query, a preference with all K-choose-2 soft comparisons, or a `Skip`.
    """
    prepared_queries = [_prepare_query(judge, query, instructions) for query in queries]
    build_preference = partial(build_pairwise_preference, judge, swap=instructions.swap)
    return score_queries(
        partial(score_text_prompts, judge, instructions), prepared_queries, build_preference
    )


def _prepare_query(judge: Judge, query: Query, instructions: Instructions) -> PreparedQuery | Skip:
    """Build a prompt for each display order. All use the context that fits the longest pair."""
    full_context, responses = format_prompt(query.prompt), format_responses(query)
    build_prompt, longest = instructions.build_pairwise_prompt, select_longest(judge, responses, 2)
    context = truncate_context(
        judge, instructions, full_context, lambda text: build_prompt(text, *longest)
    )
    if context is None:
        return Skip(query, TOO_LONG_REASON)
    prompts = [
        build_prompt(context, responses[first], responses[second])
        for first, second in list_display_orders(query, instructions.swap)
    ]
    return PreparedQuery(query, prompts, {"context_cut": context != full_context})
