"""The statistics that `rlhf inspect` reports, gathered in one pass that keeps no text."""

import hashlib
import json
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

from rlhf_data import Example, Preference, Query, Record
from rlhf_data.records import TIE, get_prompt, get_responses, to_messages

RECORD_TYPE_NAMES = {
    Preference: "labelled",
    Query: "unlabelled",
    Example: "examples or prompts alone",
}


class DatasetStats:
    """Counts of records and comparisons, with those that repeat or contradict an earlier one."""

    def __init__(self) -> None:
        self.record_types: Counter[str] = Counter()
        self.response_counts: Counter[int] = Counter()
        self.counts: Counter[str] = Counter()
        self.prompt_digests: set[bytes] = set()
        self.query_digests: set[bytes] = set()
        self.first_winners: dict[bytes, bool] = {}

    def add_record(self, record: Record) -> None:
        """Count `record` and its comparisons, keeping only digests of its text."""
        prompt, responses = get_prompt(record), get_responses(record)
        prompt_digest = _compute_digest(prompt)
        digests = [_compute_digest(response.to_message()) for response in responses]
        lengths = [len(response.content) for response in responses]
        self.record_types[RECORD_TYPE_NAMES[type(record)]] += 1
        self.response_counts[len(responses)] += 1
        self.counts["empty prompts"] += not prompt
        for content, details in responses:
            self.counts["empty responses"] += not (content.strip() or details.tool_calls)
            self.counts["unfinished responses"] += not details.finished
        self.prompt_digests.add(prompt_digest)
        self.query_digests.add(prompt_digest + _compute_digest(b"".join(sorted(digests)).hex()))
        for i, j, p in record.comparisons if isinstance(record, Preference) else ():
            self.counts["comparisons"] += 1
            self.counts["ties"] += p == TIE
            self.counts["soft"] += p not in (0, TIE, 1)
            self.counts["identical"] += digests[i] == digests[j]
            if p != TIE and digests[i] != digests[j]:
                winner, loser = (i, j) if p > TIE else (j, i)
                self._add_win(prompt_digest, digests[winner], digests[loser])
                self.counts["longer wins"] += lengths[winner] > lengths[loser]
                self.counts["shorter wins"] += lengths[winner] < lengths[loser]

    def format_lines(self) -> dict[str, str]:
        """Return the report's lines by title."""
        counts, low, high = self.counts, min(self.response_counts), max(self.response_counts)
        duplicate_count = self.record_types.total() - len(self.query_digests)
        lines = {
            "Records": ", ".join(f"{count:,} {name}" for name, count in self.record_types.items()),
            "Prompts": f"{len(self.prompt_digests):,} distinct; "
            f"empty in {counts['empty prompts']:,}",
            "Responses": f"{low if low == high else f'{low} to {high}'} a record; "
            f"{counts['empty responses']:,} empty; {counts['unfinished responses']:,} unfinished",
            "Duplicates": f"{duplicate_count:,} records repeat an earlier one's prompt "
            "and responses",
        }
        if counts["comparisons"]:
            lines["Comparisons"] = (
                f"{counts['comparisons']:,}: {counts['ties']:,} ties, {counts['soft']:,} soft, "
                f"{counts['identical']:,} between identical responses"
            )
            lines["Conflicts"] = (
                f"{counts['conflicts']:,} comparisons reverse their pair's first winner"
            )
        if unequal_count := counts["longer wins"] + counts["shorter wins"]:
            lines["Longer wins"] = (
                f"{counts['longer wins'] / unequal_count:.1%} of the {unequal_count:,} comparisons "
                "with a winner and different lengths in characters"
            )
        return lines

    def _add_win(self, prompt: bytes, winner: bytes, loser: bytes) -> None:
        pair, direction = prompt + min(winner, loser) + max(winner, loser), winner < loser
        self.counts["conflicts"] += self.first_winners.setdefault(pair, direction) != direction


def count_characters(record: Record) -> int:
    """Return the length of the prompt of `record` with its longest response."""
    prompt_length = sum(len(message["content"]) for message in to_messages(get_prompt(record)))
    return prompt_length + max((len(text) for text, _ in get_responses(record)), default=0)


def format_lengths(length_counts: Counter[int], unit: str) -> str:
    """Describe `length_counts`, which maps a length in `unit` to a number of records."""
    lengths = sorted(length_counts)
    totals = list(accumulate(length_counts[length] for length in lengths))
    median, high = (lengths[bisect_left(totals, quantile * totals[-1])] for quantile in (0.5, 0.95))
    return (
        f"median {median:,}, 95th percentile {high:,}, most {lengths[-1]:,} {unit} "
        "(prompt and longest response)"
    )


def _compute_digest(value: object) -> bytes:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=8).digest()
