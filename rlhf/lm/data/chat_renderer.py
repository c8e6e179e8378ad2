"""Conversations as text, checked for lost content.

A turn to train on is always the generation prompt that sampling would use, followed by the text
that the model should write. So the sampling prefix is the training prefix by construction, even
where a template renders a finished conversation differently.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from rlhf.lm.data.chat_template import ChatTemplate
from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.messages import (
    extract_reasoning,
    inline_reasoning,
    remove_keys,
    replace_with_sentinels,
)
from rlhf.lm.data.turn_format import PROBE_REPLY, PROBE_USER, REASONING, REPLY, TurnFormat
from rlhf_data import Message

REASONING_DISABLED = (
    "it has reasoning, which the chat template disables: "
    """give --chat-template-kwargs '{"enable_thinking": true}', or the template's equivalent"""
)


class ChatRenderer:
    """Renders conversations with one template. Every method may raise `UnusableRowError`."""

    def __init__(self, template: ChatTemplate, stop_tokens: set[str]) -> None:
        """Measure and check the template.

        Args:
            template: The chat template.
            stop_tokens: The tokens at which the model's generation config stops.
        """
        self.template = template
        self.turn_format = TurnFormat.from_template(template, stop_tokens)
        self._find_lost_content = lru_cache(maxsize=256)(self._search_for_sentinels)

    def render_prompt(self, messages: Sequence[Message]) -> str:
        """Return `messages` as the text after which the model writes its next turn."""
        self._check_content(messages, add_generation_prompt=True)
        return self.template.render_messages(
            self._relocate_reasoning(messages), add_generation_prompt=True
        )

    def render_conversation(self, messages: Sequence[Message]) -> str:
        """Return `messages` as the template writes a whole conversation, for a reward model."""
        self._check_content(messages, add_generation_prompt=False)
        return self.template.render_messages(self._relocate_reasoning(messages))

    @cached_property
    def omits_reasoning(self) -> bool:
        """Whether `render_conversation` leaves out the last turn's reasoning."""
        probe = [PROBE_USER, PROBE_REPLY | {"reasoning_content": REASONING}]
        return REASONING not in self.render_conversation(probe)

    def render_turn(self, history: Sequence[Message], turn: Message, finished: bool = True) -> str:
        """Return what the model should write after `render_prompt(history)`.

        Args:
            history: The messages before the turn.
            turn: The assistant's message.
            finished: Whether the text includes the token that ends the turn.
        """
        parts, turn_format = extract_reasoning(turn), self.turn_format
        reasoning = parts.get("reasoning_content", "")
        if reasoning and turn_format.reasoning_mode == "disabled":
            raise UnusableRowError(REASONING_DISABLED)
        if not finished and not turn.get("tool_calls"):
            if reasoning and not parts["content"]:
                return turn_format.reasoning_start + reasoning
            return self._render_reply_start(reasoning) + parts["content"]
        self._check_content([*history, turn], add_generation_prompt=False, last_turn_only=True)
        text = (
            self._render_natively(history, turn)
            or self._render_natively([PROBE_USER], turn)
            or self._splice_turn(parts)
        )
        for end in turn_format.turn_ends:
            if end.token and text.endswith(end.token + end.trailer):
                return text.removesuffix(end.trailer if finished else end.token + end.trailer)
        return text + self.template.tokenizer.eos_token if finished else text

    def _relocate_reasoning(self, messages: Sequence[Message]) -> list[Message]:
        """Put reasoning where the template looks for it."""
        is_native = self.turn_format.reasoning_mode == "native"
        return list(map(extract_reasoning if is_native else inline_reasoning, messages))

    def _render_natively(self, history: Sequence[Message], turn: Message) -> str | None:
        """Return the template's own text of the turn, if it extends the generation prompt."""
        if self.turn_format.opens_reasoning and self.turn_format.reasoning_mode == "inline":
            return None  # The template would open the block twice, or never close it.
        with suppress(UnusableRowError):
            prompt = self.template.render_messages(
                self._relocate_reasoning(history), add_generation_prompt=True
            )
            whole = self.template.render_messages(self._relocate_reasoning([*history, turn]))
            if whole.startswith(prompt) and _contains_turn(whole[len(prompt) :], turn):
                return whole[len(prompt) :]
        return None

    def _splice_turn(self, turn: Message) -> str:
        """Write the reasoning in the measured format, and take the reply from the template."""
        head = self.template.render_messages([PROBE_USER, PROBE_REPLY]).partition(REPLY)[0]
        whole = self.template.render_messages([PROBE_USER, remove_keys(turn, "reasoning_content")])
        start = head if whole.startswith(head) else head.rstrip()
        text = self._render_reply_start(turn.get("reasoning_content", "")) + whole[len(start) :]
        if not whole.startswith(start) or not _contains_turn(text, turn):
            raise UnusableRowError("the chat template alters a response or the text before it")
        return text

    def _render_reply_start(self, reasoning: str) -> str:
        if not reasoning:
            return self.turn_format.reply_start
        return self.turn_format.reasoning_start + reasoning + self.turn_format.reasoning_end

    def _check_content(
        self, messages: Sequence[Message], add_generation_prompt: bool, last_turn_only: bool = False
    ) -> None:
        """Raise if the template drops a part of a conversation that has this structure."""
        probe, descriptions = replace_with_sentinels(messages)
        if last_turn_only:
            last_turn = json.dumps(remove_keys(probe[-1], "tools"))
            descriptions = {key: text for key, text in descriptions.items() if key in last_turn}
        if lost := self._find_lost_content(
            json.dumps([probe, descriptions, add_generation_prompt])
        ):
            raise UnusableRowError(f"the chat template drops {lost}")

    def _search_for_sentinels(self, serialized_probe: str) -> str | None:
        probe, descriptions, add_generation_prompt = json.loads(serialized_probe)
        text = self.template.render_messages(probe, add_generation_prompt)
        return next((what for sentinel, what in descriptions.items() if sentinel not in text), None)


def _contains_turn(text: str, turn: Message) -> bool:
    parts = extract_reasoning(turn)
    names = [call["function"]["name"] for call in turn.get("tool_calls", ())]
    pieces = [parts["content"], parts.get("reasoning_content", ""), *names]
    return all(piece.strip() in text for piece in pieces)
