"""Parsing a row's prompt column, and "Human: ... Assistant: ..." transcripts."""

import re
from collections.abc import Mapping
from typing import Any

from rlhf_data.records import Message, Prompt
from rlhf_data.sources.cells import parse_text
from rlhf_data.sources.rows import Row
from rlhf_data.sources.schemas.messages import parse_messages

CONVERSATION_COLUMNS = ("conversations", "messages")
QUESTION_COLUMNS = ("prompt", "question", "instruction", "problem")
PROMPT_COLUMNS = ("conversations", *QUESTION_COLUMNS, "messages", "input", "context")
"""The usual names of the prompt column, in order of precedence."""
PROMPT_ONLY_COLUMNS = (*CONVERSATION_COLUMNS, *QUESTION_COLUMNS, "query", "input")
"""The same, for `read_prompts`, which has no responses that could supply the prompt."""
SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
TRANSCRIPT_ROLES = {"Human": "user", "Assistant": "assistant"}


def parse_prompt(value: Any) -> Prompt:
    """Return `value` as messages, or as text without interpreting it."""
    if isinstance(value, list | Mapping):
        return parse_messages(value)
    return parse_text(value, "the prompt")


def parse_prompt_column(row: Row, name: str) -> Prompt:
    """Return the prompt in the column `name` of `row`.

    A transcript that ends at "Assistant:" is parsed into messages.
    """
    if name in CONVERSATION_COLUMNS:
        return parse_messages(row[name])
    if is_plain_text(value := row[name]):
        return parse_text(value, "the prompt")
    prompt = parse_prompt(value)
    messages = parse_transcript(prompt)
    return messages[:-1] if messages and not messages[-1]["content"].strip() else prompt


def find_prompt(row: Row, is_optional: bool = False) -> Prompt:
    """Return the prompt in the first of `PROMPT_COLUMNS` that `row` has, or "" if it has none.

    With `is_optional`, a column whose cell is missing is passed over.
    """
    for name in PROMPT_COLUMNS:
        if name in row.cells and not (is_optional and row.cells[name] is None):
            return parse_prompt_column(row, name)
    return ""


def is_plain_text(value: Any) -> bool:
    """Return whether `value` is a string that cannot be a transcript."""
    return isinstance(value, str) and not value.lstrip().startswith("Human:")


def parse_transcript(value: Any) -> list[Message] | None:
    """Return the messages of `value` if it is a "Human: ... Assistant: ..." string, or None."""
    if not isinstance(value, str) or is_plain_text(value):
        return None
    _, *parts = SPEAKER.split(parse_text(value, "a message's text"))
    if "Assistant" not in parts[::2]:
        return None
    return [
        {"role": TRANSCRIPT_ROLES[speaker], "content": content}
        for speaker, content in zip(parts[::2], parts[1::2], strict=True)
    ]
