"""Tokenizing a prompt and a response for a classifier that has no chat template."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.groups import TokenizedGroup, get_common_prefix_length
from rlhf.lm.data.truncation import MIN_PROMPT_FRACTION, shorten_history
from rlhf_data import InputError, Prompt, Record, Response
from rlhf_data.records import format_response


class PairTokenizer:
    """The counterpart of `PromptTokenizer` that produces `tokenizer(prompt, response)`.

    A group's `prompt` is the first segment with its special tokens, and is empty if the input is
    a single text. A response is its reply and tool calls, without its reasoning.

    Args:
        tokenizer: A transformers tokenizer.
        max_length: The token limit of a prompt with one response.
        joins_strings: Encode a string prompt and its response as one text, `prompt + response`.
    """

    def __init__(self, tokenizer: Any, max_length: int, joins_strings: bool) -> None:
        self.tokenizer, self.max_length, self._joins_strings = tokenizer, max_length, joins_strings
        self.truncation_counts: Counter[str] = Counter()
        self._single_layout, self._pair_layout = _Layout(tokenizer, 1), _Layout(tokenizer, 2)
        if max_length < (minimum := self._pair_layout.special_token_count + 2):
            raise InputError(f"--max-length ({max_length}) must be at least {minimum}")

    def tokenize_for_scoring(
        self, prompt: Prompt, responses: Sequence[Response | str], force_fit: bool = False
    ) -> TokenizedGroup:
        """Tokenize a row, dropping whole old turns if it is too long.

        Args:
            prompt: The prompt.
            responses: Its responses.
            force_fit: If the row is still too long, remove the start of the prompt and then the
                end of the responses, instead of raising `UnusableRowError`.
        """
        texts = [turn if isinstance(turn, str) else format_response(turn) for turn in responses]
        is_single = not prompt or (isinstance(prompt, str) and self._joins_strings)
        layout = self._single_layout if is_single else self._pair_layout
        budget = self.max_length - layout.special_token_count
        if is_single:
            prompt_text = _format_prompt(prompt)
            sequences = [self._encode_text(prompt_text + text) for text in texts]
            rows = [self._fit_joined(ids, prompt_text, budget, force_fit) for ids in sequences]
            return TokenizedGroup([], [layout.prefix + ids + layout.suffix for ids in rows])
        response_ids = [self._encode_text(text) for text in texts]
        prompt_ids = self._encode_text(_format_prompt(prompt))
        prompt_budget = budget - max(map(len, response_ids))
        if len(prompt_ids) > prompt_budget:
            shortened = shorten_history(
                prompt, lambda turns: len(self._encode_text(_format_prompt(turns))) <= prompt_budget
            )
            prompt_ids = self._encode_text(_format_prompt(shortened))
            prompt_ids, response_ids = self._truncate_pair(
                prompt_ids, response_ids, budget, force_fit, has_lost_turns=shortened != prompt
            )
        return TokenizedGroup(
            layout.prefix + prompt_ids + layout.separator,
            [ids + layout.suffix for ids in response_ids],
        )

    def get_token_type_ids(self, prompt_length: int, response_length: int) -> list[int] | None:
        """Return the segment ids of a group's sequence, or None if the tokenizer emits none.

        `prompt_length` and `response_length` include special tokens. With a `prompt_length` of 0,
        the input is a single text.
        """
        layout = self._pair_layout if prompt_length else self._single_layout
        return layout.get_token_type_ids(prompt_length, response_length)

    def adapt_to_records(self, records: Sequence[Record]) -> None:
        """Ignore `records`: the encoding of a row does not depend on the other rows."""

    def save(self, directory: Path) -> None:
        """Save the tokenizer's files in `directory`."""
        self.tokenizer.save_pretrained(directory)

    def _encode_text(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _fit_joined(self, ids: list[int], prompt: str, budget: int, force_fit: bool) -> list[int]:
        if len(ids) <= budget:
            return ids
        boundary = get_common_prefix_length([ids, self._encode_text(prompt)])
        start, (end,) = self._truncate_pair(ids[:boundary], [ids[boundary:]], budget, force_fit)
        return start + end

    def _truncate_pair(
        self,
        prompt: list[int],
        responses: list[list[int]],
        budget: int,
        force_fit: bool,
        has_lost_turns: bool = False,
    ) -> tuple[list[int], list[list[int]]]:
        """Responses lose tokens only if they cannot fit beside one token of the prompt."""
        length = budget - max(map(len, responses))
        if len(prompt) > length and not force_fit:
            raise UnusableRowError(
                f"it is longer than {self.max_length:,} tokens (see --max-length)"
            )
        if length < 1:
            length = max(1, int(MIN_PROMPT_FRACTION * budget))
        kept_prompt = prompt[-length:]
        response_budget = budget - len(kept_prompt)
        self.truncation_counts += Counter(
            prompts=int(has_lost_turns or kept_prompt != prompt),
            responses=sum(len(ids) > response_budget for ids in responses),
        )
        return kept_prompt, [ids[:response_budget] for ids in responses]


def _format_prompt(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(format_response(Response.from_message(message)) for message in prompt)


class _Layout:
    """The special tokens around one or two segments, read from an encoded example."""

    def __init__(self, tokenizer: Any, segment_count: int) -> None:
        encoding = tokenizer(*["a"] * segment_count, return_special_tokens_mask=True)
        ids, self._types = encoding["input_ids"], encoding.get("token_type_ids")
        text = [index for index, flag in enumerate(encoding["special_tokens_mask"]) if not flag]
        second_start = text[len(text) // 2] if segment_count == 2 else 0
        self.prefix: list[int] = ids[: text[0]]
        self.separator: list[int] = ids[text[len(text) // 2 - 1] + 1 : second_start]
        self.suffix: list[int] = ids[text[-1] + 1 :]
        self.special_token_count = len(ids) - len(text)

    def get_token_type_ids(self, first_length: int, second_length: int) -> list[int] | None:
        if self._types is None:
            return None
        start, end = len(self.prefix), len(self._types) - len(self.suffix)
        prefix, suffix = self._types[:start], self._types[end:]
        first = [self._types[start]] * (first_length - len(prefix))
        second_count = first_length + second_length - len(prefix + first + suffix)
        return list(prefix + first + [self._types[end - 1]] * second_count + suffix)
