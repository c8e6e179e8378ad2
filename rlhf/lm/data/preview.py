"""Rows as training will see them, for `rlhf inspect --model`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from rlhf.lm.data.datasets import tokenize_target
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.prompt_tokenizer import PromptTokenizer
from rlhf.lm.data.response_parser import decode_continuation
from rlhf.lm.data.rows import Row, map_usable_rows
from rlhf_data.records import get_responses


class TrainingPreview:
    """Tokenizes `rows` with `prompt_tokenizer` as the jobs do, and skips the same ones."""

    def __init__(self, rows: Sequence[Row], prompt_tokenizer: PromptTokenizer) -> None:
        self.prompt_tokenizer = prompt_tokenizer
        self.length_counts: Counter[int] = Counter()
        """The number of rows of each length in tokens, before truncation."""
        prompt_tokenizer.adapt_to_records([row.record for row in rows])
        self._usable_rows = map_usable_rows(self._check_row, rows)
        self.truncated_count = prompt_tokenizer.truncation_counts["prompts"]

    @property
    def too_long_count(self) -> int:
        limit = self.prompt_tokenizer.max_length
        return sum(count for length, count in self.length_counts.items() if length > limit)

    def iter_rendered(self) -> Iterator[dict[str, Any]]:
        """Yield each sequence's `text`, and as `trained` the substrings that SFT's loss covers."""
        for row in self._usable_rows:
            responses = get_responses(row.record)
            for response in responses:
                yield from map(
                    self._decode_group, tokenize_target(row.record, response, self.prompt_tokenizer)
                )
            if not responses:
                prompt_ids = self.prompt_tokenizer.tokenize_prompt(row.prompt, 0)
                yield self._decode_group(TokenizedGroup(prompt_ids, [[]]))

    def _check_row(self, row: Row) -> Row:
        tokenizer, responses = self.prompt_tokenizer, get_responses(row.record)
        self.length_counts[tokenizer.count_tokens(row.prompt, responses)] += 1
        if len(responses) == 1:
            tokenize_target(row.record, responses[0], tokenizer)
        else:
            tokenizer.tokenize_for_policy(row.prompt, responses)
        return row

    def _decode_group(self, group: TokenizedGroup) -> dict[str, Any]:
        tokenizer, (response,) = self.prompt_tokenizer.tokenizer, group.responses
        token_ids, start, trained = group.prompt + response, len(group.prompt), []
        for is_target, flags in groupby(group.loss_mask or [True] * len(response)):
            stop = start + len(list(flags))
            if is_target:
                span = token_ids[start:stop]
                trained.append(decode_continuation(tokenizer, token_ids[:start], span, False))
            start = stop
        return {"text": decode_continuation(tokenizer, [], token_ids, False), "trained": trained}
