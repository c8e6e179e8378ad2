"""How a chat template writes an assistant turn, measured by rendering probe conversations."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

from rlhf.lm.data.chat_template import ChatTemplate
from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.messages import THINK_END, THINK_START
from rlhf_data import InputError, Message

QUESTION, REPLY, REASONING = "zqQuestionqz", "zqReplyqz", "zqReasoningqz"
GEMMA_REASONING_START, GEMMA_REASONING_END = "<|channel>thought\n", "\n<channel|>"
"""One of Gemma 4's templates only strips these delimiters, so no probe can show them."""
PROBE_USER: Message = {"role": "user", "content": QUESTION}
PROBE_REPLY: Message = {"role": "assistant", "content": REPLY}
PROBE_CALL: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": {"name": REPLY, "arguments": {}}}],
}


@dataclass(frozen=True)
class TurnEnd:
    """The end of a turn as the template writes it: `token + trailer`."""

    token: str
    """The token at which generation stops. Empty if the template writes none."""
    trailer: str
    """What follows the token. The model never writes it."""


@dataclass(frozen=True)
class TurnFormat:
    """After the generation prompt, an assistant turn has one of two forms:

    `reply_start + REPLY + reply_end`
    `reasoning_start + REASONING + reasoning_end + REPLY + reply_end`
    """

    assistant_header: str
    """The generation prompt's text after the content of the last user message."""
    reply_start: str
    reply_end: str
    turn_ends: tuple[TurnEnd, ...]
    """That of a reply, and that of a tool call where it differs."""
    reasoning_mode: Literal["native", "inline", "disabled"] = "inline"
    """`native`: the template writes `reasoning_content`. `inline`: reasoning is part of the
    content. `disabled`: the generation prompt has already closed the reasoning block."""
    reasoning_start: str = THINK_START
    reasoning_end: str = THINK_END

    @property
    def opens_reasoning(self) -> bool:
        """Whether the generation prompt leaves the model inside a reasoning block."""
        return not self.reasoning_start.strip()

    @classmethod
    def from_template(cls, template: ChatTemplate, stop_tokens: set[str]) -> Self:
        """Render probe conversations, and read the format from them.

        Args:
            template: The template to measure.
            stop_tokens: The tokens at which the model's generation config stops.

        Raises:
            InputError: If the template cannot render one question and its reply.
        """
        name = template.tokenizer.name_or_path
        try:
            prompt = template.render_messages([PROBE_USER], add_generation_prompt=True)
            whole = template.render_messages([PROBE_USER, PROBE_REPLY])
        except UnusableRowError as error:
            raise InputError(f"{name} cannot read a question and its reply: {error}") from error
        if QUESTION not in prompt or QUESTION not in whole or whole.count(REPLY) != 1:
            raise InputError(f"the chat template of {name} does not write messages' text once")
        head, _, reply_end = whole.partition(REPLY)
        header = prompt.rpartition(QUESTION)[2]
        turn_ends = [_find_turn_end(template, reply_end, header, stop_tokens)]
        with suppress(UnusableRowError):
            _, found, call_end = template.render_messages([PROBE_USER, PROBE_CALL]).rpartition(
                REPLY
            )
            if found and not call_end.endswith(turn_ends[0].token + turn_ends[0].trailer):
                turn_ends.append(_find_turn_end(template, call_end, header, stop_tokens))
        reply_start = head.removeprefix(prompt) if head.startswith(prompt) else ""
        turn_format = cls(header, reply_start, reply_end, tuple(turn_ends))
        return turn_format._measure_reasoning(template, prompt, head)

    def _measure_reasoning(self, template: ChatTemplate, prompt: str, head: str) -> Self:
        before, found, reasoning_end = _render_reasoning_probe(template, prompt)
        measured = self
        if not found and GEMMA_REASONING_END.strip() in str(template.tokenizer.chat_template):
            before, found, reasoning_end = (
                head + GEMMA_REASONING_START,
                REASONING,
                GEMMA_REASONING_END,
            )
        if found and before.startswith(prompt):
            start, end = before.removeprefix(prompt), reasoning_end
            measured = replace(
                self, reasoning_mode="native", reasoning_start=start, reasoning_end=end
            )
        elif prompt.rstrip().endswith("<think>"):
            measured = replace(self, reasoning_start="" if prompt[-1].isspace() else "\n")
        elif found or prompt.rstrip().endswith("</think>"):
            return replace(self, reasoning_mode="disabled")
        if measured.opens_reasoning and not head.startswith(prompt):
            return replace(measured, reply_start=measured.reasoning_end)
        return measured


def _render_reasoning_probe(template: ChatTemplate, prompt: str) -> tuple[str, str, str]:
    """Return the text before the probe's reasoning, that reasoning if written, and its end."""
    reasoning = {"reasoning_content": REASONING}
    with suppress(UnusableRowError):
        whole = template.render_messages([PROBE_USER, PROBE_REPLY | reasoning])
        if REASONING in whole:
            return whole.partition(REPLY)[0].partition(REASONING)
        # Some templates write reasoning only before a tool call, though the model always may.
        call = template.render_messages([PROBE_USER, PROBE_CALL]).removeprefix(prompt)
        whole = template.render_messages([PROBE_USER, PROBE_CALL | reasoning])
        return whole.removesuffix(call).partition(REASONING)
    return "", "", ""


def _find_turn_end(
    template: ChatTemplate, suffix: str, assistant_header: str, stop_tokens: set[str]
) -> TurnEnd:
    """Choose the first known stop token in `suffix`, or else its last added token."""
    tokenizer = template.tokenizer
    token_ids = tokenizer(suffix, add_special_tokens=False)["input_ids"]
    added_tokens = tokenizer.added_tokens_decoder
    tokens = [added_tokens[index].content for index in token_ids if index in added_tokens]
    tokens = [token for token in tokens if token.strip()]
    if known := [token for token in tokens if token in stop_tokens]:
        return TurnEnd(known[0], suffix.partition(known[0])[2])
    if not tokens:
        return TurnEnd("", "")
    if suffix.endswith(assistant_header):  # Some templates always append a generation prompt.
        return TurnEnd(tokens[0], suffix.partition(tokens[0])[2])
    return TurnEnd(tokens[-1], suffix.rpartition(tokens[-1])[2])
