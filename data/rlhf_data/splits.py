"""Grouping records by prompt: train/held-out splits, clusters, and merged preferences."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rlhf_data.records import (
    Comparison,
    Example,
    Preference,
    Prompt,
    Query,
    Record,
    Response,
    get_prompt,
    get_responses,
    to_messages,
)

MAX_MERGED_RESPONSES = 32


def get_prompt_key(record: Record) -> bytes:
    """Return a SHA-256 digest of the prompt of `record`, or of its responses if it has no prompt.

    The key ignores the amount of whitespace, the Unicode normalization form, empty system
    messages, and whether the prompt is a string or a single user message.
    """
    return get_target_keys(record)[-1]


def get_target_keys(record: Record) -> list[bytes]:
    """Return the prompt key of every turn that `record` trains, in order.

    A demonstration trains its earlier assistant turns too. Other records have one key.
    """
    messages = to_messages(get_prompt(record))
    trains_history = isinstance(record, Example) and record.response is not None
    digest, separator, keys = hashlib.sha256(), b"[", []

    def add_key() -> None:
        closed = digest.copy()
        closed.update(b"]")
        keys.append(closed.digest())

    for message in messages:
        is_target = message["role"] == "assistant" and message.get("weight", 1)
        if trains_history and is_target and separator != b"[":
            add_key()
        if (text := _normalize_text(message["content"])) or message["role"] != "system":
            calls = [call["function"] for call in message.get("tool_calls", ())]
            turn = json.dumps([message["role"], text, calls], sort_keys=True)
            digest.update(separator + turn.encode())
            separator = b", "
    if separator == b"[":
        return [_hash_json(sorted(_normalize_text(text) for text, _ in get_responses(record)))]
    add_key()
    return keys


def get_cluster_keys(records: Sequence[Record]) -> list[bytes]:
    """Return one key for each of `records`, equal for records that are not independent.

    A cluster is a connected component of records that share a target key or a whole text (string
    prompt + response). The second link is for pairs that had no prompt column, whose inferred
    prompt depends on how both responses start. A cluster's key is the first key of its first
    record, so appending records changes it only by joining two clusters.
    """
    target_keys = [get_target_keys(record) for record in records]
    parents = list(range(len(records)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_indices: dict[bytes, int] = {}
    for index, record in enumerate(records):
        for key in (*target_keys[index], *_get_whole_text_keys(record)):
            roots = find_root(index), find_root(first_indices.setdefault(key, index))
            parents[max(roots)] = min(roots)
    return [target_keys[find_root(index)][0] for index in range(len(records))]


def split_by_prompt[R: Record](records: Sequence[R], fraction: float) -> tuple[list[R], list[R]]:
    """Return training and held-out records that share no prompt.

    A cluster is held out if its key, read as a number in [0, 1), is below `fraction`, so its side
    depends on neither a seed nor the other clusters. A small data set may have no held-out record.
    If every cluster is below the threshold, the one with the highest key is used for training.

    Args:
        records: The records to split. Their order is kept on both sides.
        fraction: The expected fraction of prompts to hold out.
    """
    keys = get_cluster_keys(records)
    highest_key = max(keys, default=b"")
    training: list[R] = []
    held_out: list[R] = []
    for record, key in zip(records, keys, strict=True):
        is_held_out = key != highest_key and int.from_bytes(key[:8]) < fraction * 2**64
        (held_out if is_held_out else training).append(record)
    return training, held_out


def exclude_prompts[R: Record](records: Sequence[R], others: Iterable[Record]) -> list[R]:
    """Return the `records` that are in no cluster with any of `others`."""
    keys = get_cluster_keys([*records, *others])
    excluded_keys = set(keys[len(records) :])
    return [record for record, key in zip(records, keys, strict=False) if key not in excluded_keys]


def merge_by_prompt(preferences: Iterable[Preference]) -> list[Preference]:
    """Merge `preferences` with identical prompts, keeping every comparison and each response once.

    A prompt with more than `MAX_MERGED_RESPONSES` responses gives several records, so that each
    fits in a batch. Preferences with no prompt merge only if they have the same responses.
    """
    groups: list[_PreferenceGroup] = []
    open_groups: dict[bytes, _PreferenceGroup] = {}
    for preference in preferences:
        prompt, responses = preference.query.prompt, get_responses(preference)
        key = _hash_json([prompt, [] if prompt else sorted(preference.query.items)])
        if key not in open_groups or not open_groups[key].has_capacity(responses):
            open_groups[key] = _PreferenceGroup(prompt, preference.labeller)
            groups.append(open_groups[key])
        open_groups[key].add_comparisons(responses, preference.comparisons)
    return [group.to_preference() for group in groups]


@dataclass(frozen=True)
class _PreferenceGroup:
    prompt: Prompt
    labeller: str
    response_indices: dict[Response, int] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)

    def has_capacity(self, responses: Sequence[Response]) -> bool:
        new_count = len(set(responses) - self.response_indices.keys())
        return not new_count or len(self.response_indices) + new_count <= MAX_MERGED_RESPONSES

    def add_comparisons(
        self, responses: Sequence[Response], comparisons: Iterable[Comparison]
    ) -> None:
        known = self.response_indices
        indices = [known.setdefault(response, len(known)) for response in responses]
        self.comparisons.extend(Comparison(indices[i], indices[j], p) for i, j, p in comparisons)

    def to_preference(self) -> Preference:
        """Build the record. A response that is compared with itself is duplicated."""
        responses, comparisons = list(self.response_indices), []
        for i, j, p in self.comparisons:
            if i == j:
                j = len(responses)
                responses.append(responses[i])
            comparisons.append(Comparison(i, j, p))
        query = Query.from_responses(self.prompt, responses)
        return Preference(query, tuple(comparisons), self.labeller)


def _get_whole_text_keys(record: Record) -> list[bytes]:
    prompt = get_prompt(record)
    if not isinstance(prompt, str):
        return []
    return [_hash_json(_normalize_text(prompt + text)) for text, _ in get_responses(record)]


def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _hash_json(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()
