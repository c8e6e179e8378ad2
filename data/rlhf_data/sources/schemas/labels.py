"""Creating records from a row's responses and its votes or scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.records import (
    INFERRED_PROMPT_KEY,
    TIE,
    Comparison,
    Preference,
    Prompt,
    Query,
    Response,
)
from rlhf_data.sources import limits
from rlhf_data.sources.cells import parse_text
from rlhf_data.sources.report import SkipRowError
from rlhf_data.sources.schemas.conversations import extract_responses, split_common_prefix
from rlhf_data.sources.schemas.prompts import is_plain_text


@dataclass(frozen=True)
class Rating:
    """One scored response, to be ranked with its rater's others. The higher score wins."""

    prompt: Prompt
    response: Response
    score: float
    rater: str = ""


def create_query(prompt: Prompt, values: Sequence[Any]) -> Query:
    """Return a query for `prompt` from `values` that are texts, messages or whole conversations."""
    _check_response_count(values)
    if all(map(is_plain_text, values)):
        return create_text_query(prompt, values)
    return Query.from_responses(*extract_responses(prompt, values))


def create_text_query(prompt: Prompt, values: Sequence[Any]) -> Query:
    """Return a query for `prompt` from `values` as texts, even if they look like transcripts."""
    _check_response_count(values)
    return Query(tuple([parse_text(value, "a response") for value in values]), prompt)


def infer_prompt(preference: Preference) -> Preference:
    """Return `preference` with the common prefix of its whole texts as the prompt."""
    prompt, items = split_common_prefix(preference.query.items)
    audit = {**preference.audit, INFERRED_PROMPT_KEY: True} if prompt else preference.audit
    return replace(preference, query=Query(items, prompt, preference.query.details), audit=audit)


def average_votes(pair: Query, votes: Iterable[float | None], labeller: str = "") -> Preference:
    """Return the preference that is the mean of several votes.

    Args:
        pair: A query with two responses.
        votes: Probabilities that the first response is better. None is an abstention.
        labeller: The names of those who voted.
    """
    if len(pair.items) != 2:
        raise InputError(f"a winner or a probability needs 2 responses, not {len(pair.items)}")
    if not (values := [vote for vote in votes if vote is not None]):
        raise SkipRowError("there is no label")
    audit = {"votes": values} if len(values) > 1 else {}
    return Preference.pair(pair, fmean(values), labeller, **audit)


def create_ranking(
    query: Query, scores: Sequence[float | None], labeller: str = "", lowest_wins: bool = False
) -> Preference:
    """Return a comparison for every two responses that both have a score.

    Args:
        query: The K responses.
        scores: K scores, with None for an unscored response. Equal scores tie.
        labeller: The name of the person or model that scored them.
        lowest_wins: Whether the lower score wins, as with ranks.
    """
    if len(scores) != len(query.items):
        raise InputError(f"there are {len(query.items)} responses but {len(scores)} scores")
    indexed_scores = [(index, score) for index, score in enumerate(scores) if score is not None]
    if len(indexed_scores) < 2:
        raise SkipRowError("fewer than two responses have a score")
    comparisons = tuple(
        Comparison(i, j, TIE if a == b else float((a > b) != lowest_wins))
        for (i, a), (j, b) in combinations(indexed_scores, 2)
    )
    return Preference(query, comparisons, labeller)


def create_rating(prompt: Prompt, value: Any, score: float | None, rater: str = "") -> Rating:
    """Return the `score` that `rater` gave to `value`, a response to `prompt` or a conversation.

    Raises `SkipRowError` if `score` is None.
    """
    if score is None:
        raise SkipRowError("there is no label")
    prompt, (response,) = extract_responses(prompt, [value])
    return Rating(prompt, response, score, rater)


def parse_rater(value: Any) -> str:
    """Return a labeller's name from `value`: a name, an id, or a list of them."""
    if isinstance(value, list):
        return ", ".join(filter(None, map(parse_rater, value)))
    return "" if value is None else str(value).strip()


def _check_response_count(values: Sequence[Any]) -> None:
    if len(values) > limits.MAX_RESPONSES:
        raise InputError(limits.RESPONSE_COUNT_ERROR)
    if len(values) < 2:
        raise SkipRowError("there is no second response to compare")
