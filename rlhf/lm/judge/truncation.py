"""Truncating a context so that a judge's prompt fits its token limit."""

import bisect
from collections.abc import Callable, Sequence

from rlhf.judging.interface import Judge, JudgePrompt
from rlhf.lm.judge.prompts import Instructions

TOO_LONG_REASON = "the responses are too long for the judge: raise --max-length"
TRUNCATION_MARKER = " [...] "
MIN_CONTEXT_CHARACTERS = 200
TOKEN_MARGIN = 8
"""Covers the label, and the tokens that differ between orders or where two texts are joined."""


def truncate_middle(context: str, is_within_limit: Callable[[str], bool]) -> str | None:
    """Remove as little of the middle of `context` as `is_within_limit` requires.

    Both ends are kept, because the request is usually at one of them.

    Returns:
        The context, or None if `MIN_CONTEXT_CHARACTERS` of it already exceed the limit.
    """

    def keep_ends(length: int) -> str:
        return context[: length // 2] + TRUNCATION_MARKER + context[len(context) - length // 2 :]

    if is_within_limit(context):
        return context
    lengths = range(MIN_CONTEXT_CHARACTERS, len(context), 16)
    end = bisect.bisect_left(lengths, True, key=lambda n: not is_within_limit(keep_ends(n)))
    return keep_ends(lengths[end - 1]) if end else None


def truncate_context(
    judge: Judge,
    instructions: Instructions,
    context: str,
    build_prompt: Callable[[str], JudgePrompt],
) -> str | None:
    """Return the truncated context, or None if even its shortest form does not fit.

    Args:
        judge: Gives the token limit, and counts tokens.
        instructions: Gives the number of tokens to reserve for a rationale.
        context: The text from whose middle characters are removed.
        build_prompt: Returns the prompt for a candidate context. It must fit with the label.
    """

    def is_within_limit(candidate: str) -> bool:
        prompt = build_prompt(candidate)
        if instructions.rationale_tokens:
            prompt = instructions.append_rationale(prompt, "")
        return judge.count_remaining_tokens(prompt) >= instructions.rationale_tokens + TOKEN_MARGIN

    return truncate_middle(context, is_within_limit)


def select_longest(judge: Judge, responses: Sequence[str], count: int) -> Sequence[str]:
    """Return the `count` of `responses` that have the most tokens for `judge`."""
    if len(responses) <= count:
        return responses
    by_length = sorted(responses, key=lambda r: judge.count_remaining_tokens(JudgePrompt(r, "")))
    return by_length[:count]
