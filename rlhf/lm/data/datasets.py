"""Rows as the tokenized items that each job trains on."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.prompt_tokenizer import PromptTokenizer
from rlhf.lm.data.rows import Row, map_usable_rows
from rlhf_data import Comparison, Example, Preference, Prompt, Record, Response
from rlhf_data.records import TIE, get_responses
from rlhf_data.splits import get_cluster_keys, merge_by_prompt

type GroupTokenizer = Callable[[Prompt, Sequence[Response]], TokenizedGroup]
type Demonstration = list[TokenizedGroup]
"""The sequences of one conversation. Most templates need only one."""


@dataclass(frozen=True)
class TokenizedPreference:
    """One batch element: a prompt's responses as tokens, and all their comparisons."""

    prompt: Prompt
    group: TokenizedGroup
    comparisons: tuple[Comparison, ...]
    cluster: bytes = b""
    """Equal for elements that are not independent, for confidence intervals."""


@dataclass(frozen=True)
class TokenizedPrompt:
    """A prompt to sample from."""

    prompt: Prompt
    token_ids: list[int]
    columns: Mapping[str, Any]


def tokenize_preferences(
    rows: Sequence[Row], tokenize: GroupTokenizer, truncation_counts: Counter[str]
) -> list[TokenizedPreference]:
    """Return one element for each prompt, with the comparisons of all its rows.

    Args:
        rows: Rows of any kind. Those that cannot be used are skipped.
        tokenize: Tokenizes a prompt with its responses.
        truncation_counts: The counter that `tokenize` updates. It also gains the comparisons
            between identical responses that are dropped from rows otherwise used.
    """
    usable: list[tuple[Preference, TokenizedGroup]] = []

    def tokenize_row(row: Row) -> None:
        if not isinstance(record := row.record, Preference):
            raise UnusableRowError("it has no comparison")
        group = tokenize(row.prompt, get_responses(record))
        if not _select_distinct_comparisons(record, group):
            raise UnusableRowError("the model sees its responses as identical")
        if not all(group.responses):
            raise UnusableRowError("a response has no tokens")
        usable.append((record, group))

    map_usable_rows(tokenize_row, rows)
    row_counts = truncation_counts.copy()
    groups = {(_serialize_key(x.query.prompt), *get_responses(x)): group for x, group in usable}
    preferences, elements = merge_by_prompt(record for record, _ in usable), []
    identical_count = 0
    for preference, cluster in zip(preferences, get_cluster_keys(preferences), strict=True):
        prompt, responses = preference.query.prompt, get_responses(preference)
        group = groups.get((_serialize_key(prompt), *responses)) or tokenize(prompt, responses)
        comparisons = _select_distinct_comparisons(preference, group)
        identical_count += len(preference.comparisons) - len(comparisons)
        elements.append(TokenizedPreference(prompt, group, comparisons, cluster))
    truncation_counts &= row_counts  # Merged rows were tokenized twice, and count once.
    truncation_counts += Counter({"comparisons of identical responses": identical_count})
    return elements


def tokenize_demonstrations(
    rows: Sequence[Row], prompt_tokenizer: PromptTokenizer
) -> list[Demonstration]:
    """Tokenize each example in `rows`, and each preference's winner if it never loses.

    Other rows, and those that `prompt_tokenizer` cannot render or fit, are skipped.
    """
    losers = _find_losers(row.record for row in rows if isinstance(row.record, Preference))

    def tokenize_row(row: Row) -> Demonstration:
        index = find_best_response(row.record)
        if index is None:
            raise UnusableRowError("it has no response, or no winner")
        response = get_responses(row.record)[index]
        if isinstance(row.record, Preference) and (_serialize_key(row.prompt), response) in losers:
            raise UnusableRowError("its winner loses to a better response to the same prompt")
        groups = tokenize_target(row.record, response, prompt_tokenizer)
        if not all(group.responses[0] for group in groups):
            raise UnusableRowError("a response has no tokens")
        return groups

    return map_usable_rows(tokenize_row, rows)


def tokenize_target(
    record: Record, response: Response, prompt_tokenizer: PromptTokenizer
) -> Demonstration:
    """Tokenize `response` to the prompt of `record` with `prompt_tokenizer`, as SFT trains on it.

    Earlier assistant turns are targets too only if `record` is an `Example`.
    """
    if isinstance(record, Example):
        return prompt_tokenizer.tokenize_demonstration(record.prompt, response)
    query = record.query if isinstance(record, Preference) else record
    return [prompt_tokenizer.tokenize_for_policy(query.prompt, [response])]


def tokenize_prompts(
    rows: Sequence[Row],
    prompt_tokenizer: PromptTokenizer,
    max_new_tokens: int,
    limit: int | None = None,
) -> list[TokenizedPrompt]:
    """Return each distinct prompt once, tokenized for sampling.

    Args:
        rows: Duplicates must have the same prompt and the same extra columns.
        prompt_tokenizer: Rows that it cannot render or fit are skipped.
        max_new_tokens: The number of tokens to reserve for the response.
        limit: The maximum number of prompts, or None for all.
    """
    prompts: dict[str, TokenizedPrompt] = {}

    def tokenize_row(row: Row) -> None:
        if (key := _serialize_key([row.prompt, row.columns])) not in prompts:
            token_ids = prompt_tokenizer.tokenize_prompt(row.prompt, max_new_tokens)
            prompts[key] = TokenizedPrompt(row.prompt, token_ids, row.columns)

    map_usable_rows(tokenize_row, takewhile(lambda _: len(prompts) != limit, rows))
    return list(prompts.values())


def find_best_response(record: Record) -> int | None:
    """Return the index of the response of `record` to imitate, or None if it has none."""
    if isinstance(record, Preference):
        return find_winner(record.comparisons)
    return 0 if isinstance(record, Example) and record.response is not None else None


def find_winner(comparisons: Sequence[Comparison]) -> int | None:
    """Return the item with the highest summed margin in `comparisons`, if that is positive."""
    margins = [0.0] * (1 + max(max(i, j) for i, j, _ in comparisons))
    for i, j, p in comparisons:
        margins[i] += p - TIE
        margins[j] -= p - TIE
    return margins.index(max(margins)) if max(margins) > 0 else None


def _find_losers(preferences: Iterable[Preference]) -> set[tuple[str, Response]]:
    """Return the responses that another beats on balance, except each prompt's overall winner."""
    losers = set()
    for preference in merge_by_prompt(preferences):
        margins: defaultdict[tuple[int, int], float] = defaultdict(float)
        for i, j, p in preference.comparisons:
            margins[i, j] += p - TIE
            margins[j, i] -= p - TIE
        indices = {index for (index, _), margin in margins.items() if margin < 0}
        key, responses = _serialize_key(preference.query.prompt), get_responses(preference)
        losers |= {(key, responses[i]) for i in indices - {find_winner(preference.comparisons)}}
    return losers


def _select_distinct_comparisons(
    preference: Preference, group: TokenizedGroup
) -> tuple[Comparison, ...]:
    responses = group.responses
    return tuple(x for x in preference.comparisons if responses[x.i] != responses[x.j])


def _serialize_key(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)
