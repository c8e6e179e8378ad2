"""Fitting a row within a token limit."""

from bisect import bisect_left
from collections.abc import Callable, Mapping

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.messages import drop_old_turns, find_turn_starts
from rlhf_data import Prompt

MIN_PROMPT_FRACTION = 1 / 8


def shorten_history(prompt: Prompt, fits: Callable[[Prompt], bool]) -> Prompt:
    """Drop the fewest whole old turns from `prompt` so that `fits` returns True for it.

    The system message, the tools and the last user turn always stay, so the result may not fit.
    """
    starts = [] if isinstance(prompt, str) else find_turn_starts(prompt)[1:]
    if isinstance(prompt, str) or not starts:
        return prompt
    index = bisect_left(starts[:-1], True, key=lambda start: fits(drop_old_turns(prompt, start)))
    return drop_old_turns(prompt, starts[index])


def get_longest_length(group: TokenizedGroup) -> int:
    """Return the token count of the prompt of `group` with its longest response."""
    return len(group.prompt) + max(map(len, group.responses), default=0)


def truncate_tokens(group: TokenizedGroup, max_length: int, start_id: int | None) -> TokenizedGroup:
    """Remove the start of the prompt, down to an eighth of `max_length`, then responses' ends.

    This breaks the structure of a conversation. It serves only a reward that must score a sample.

    Args:
        group: The group to truncate.
        max_length: The limit for the prompt with any one response.
        start_id: The id of the start token, which stays in front of the prompt.
    """
    prompt, longest = group.prompt, max(map(len, group.responses))
    length = max(max_length - longest, int(MIN_PROMPT_FRACTION * max_length), 1)
    if len(prompt) > length:
        start = prompt[:1] if prompt[0] == start_id and length > 1 else []
        prompt = start + prompt[len(start) - length :]
    return TokenizedGroup(prompt, [ids[: max_length - len(prompt)] for ids in group.responses])


def describe_truncation(max_length: int, counts: Mapping[str, int]) -> str:
    """Return one line about the `counts` of what was truncated under the limit `max_length`."""
    parts = " and ".join(f"{count} {name}" for name, count in counts.items())
    return f"With a limit of {max_length} tokens, {parts or 'no rows'} were truncated."
