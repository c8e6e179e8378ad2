"""From sampled tokens to a response, with its reasoning, reply and tool calls kept apart."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from rlhf.lm.data.turn_format import TurnFormat
from rlhf_data import Response, ResponseDetails

DECODING_CONTEXT = 4
"""Tokens of the prompt to decode with a response, which alone could lose its leading space."""


def decode_continuation(
    tokenizer: Any, prompt_ids: list[int], response_ids: list[int], skip_special_tokens: bool
) -> str:
    """Return the text that `response_ids` adds to `prompt_ids`.

    `skip_special_tokens` is passed to `tokenizer.batch_decode`.
    """
    context = prompt_ids[-DECODING_CONTEXT:]
    before, whole, alone = tokenizer.batch_decode(
        [context, context + response_ids, response_ids],
        skip_special_tokens=skip_special_tokens,
        clean_up_tokenization_spaces=False,
    )
    return str(whole[len(before) :] if whole.startswith(before) else alone)


class ResponseParser:
    """The inverse of `ChatRenderer.render_turn`, for turns in `turn_format` from `tokenizer`."""

    def __init__(self, tokenizer: Any, turn_format: TurnFormat) -> None:
        self.tokenizer, self.turn_format = tokenizer, turn_format
        added_tokens = tokenizer.added_tokens_decoder.values()
        special_tokens = [token.content for token in added_tokens if token.special]
        self._special_token = re.compile("|".join(map(re.escape, special_tokens)))

    def parse_response(
        self, prompt_ids: list[int], response_ids: list[int], finished: bool, tools: Any
    ) -> Response:
        """Split a sampled turn into its parts.

        Args:
            prompt_ids: The generation prompt.
            response_ids: The sampled tokens.
            finished: Whether the last of them is a stop token.
            tools: The tools that the prompt offers, if any.
        """
        if tools and finished and self._has_response_schema:
            from trl.chat_template_utils import parse_response

            message = parse_response(self.tokenizer, response_ids, prompt_ids, tools)
            if calls := message.get("tool_calls"):
                reasoning = message.get("reasoning_content") or message.get("thinking") or ""
                details = ResponseDetails(reasoning.strip(), tuple(calls))
                return Response(message["content"].strip(), details)
        token_ids = response_ids[:-1] if finished else response_ids
        text = decode_continuation(self.tokenizer, prompt_ids, token_ids, skip_special_tokens=False)
        reasoning, reply = self._split_reasoning(text.strip())
        closing = self.turn_format.reply_end.partition(self.turn_format.turn_ends[0].token or "\0")
        reasoning, reply = (
            self._special_token.sub("", part).strip()
            for part in (reasoning, reply.removesuffix(closing[0].strip()))
        )
        return Response(reply, ResponseDetails(reasoning, finished=finished))

    def _split_reasoning(self, text: str) -> tuple[str, str]:
        turn_format = self.turn_format
        start, end = turn_format.reasoning_start.strip(), turn_format.reasoning_end.strip()
        if text.startswith(start):  # Always, if the generation prompt has opened the block.
            reasoning, _, reply = text.removeprefix(start).partition(end)
            return reasoning, reply
        return "", text.removeprefix(turn_format.reply_start.strip())

    @cached_property
    def _has_response_schema(self) -> bool:
        """Whether tool calls can be parsed. If not, they stay in the reply as text."""
        from trl.chat_template_utils import add_response_schema

        if getattr(self.tokenizer, "response_template", None) is None:
            with suppress(ValueError):
                add_response_schema(self.tokenizer)
        return getattr(self.tokenizer, "response_template", None) is not None
