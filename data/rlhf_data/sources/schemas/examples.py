"""Schemas with no comparison: demonstrations, plain text, and prompts alone."""

from dataclasses import replace
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.records import Example, Message, Prompt, Response
from rlhf_data.sources.cells import normalize_code, parse_text, truncate_repr
from rlhf_data.sources.report import SkipRowError
from rlhf_data.sources.rows import Row
from rlhf_data.sources.schemas.conversations import join_prompt, parse_conversations
from rlhf_data.sources.schemas.messages import parse_messages
from rlhf_data.sources.schemas.preference_file import DETAIL_COLUMNS, parse_details
from rlhf_data.sources.schemas.prompts import is_plain_text, parse_prompt_column

UNPAIRED_LABEL_COLUMNS = ("label", "kto_tag")
UNPAIRED_LABELS = (
    "the labels are unpaired (true or false), so they give no comparison, and the rows labelled "
    "true serve as demonstrations"
)


def create_example(prompt: Prompt, value: Any) -> Example:
    """Return a demonstration for `prompt` from `value`, which is a response or a conversation."""
    if is_plain_text(value) or (conversations := parse_conversations(prompt, [value])) is None:
        return Example(prompt, parse_text(value, "a response"))
    (messages,) = conversations
    return _create_demonstration(join_prompt(prompt, messages))


def parse_completion(prompt_name: str, response_name: str, row: Row) -> Example:
    """Parse the columns `prompt_name` and `response_name` of `row` as a demonstration."""
    _check_unpaired_label(row)
    example = create_example(parse_prompt_column(row, prompt_name), row[response_name])
    if not row.cells.keys().isdisjoint(DETAIL_COLUMNS):
        details = parse_details(*(row[name] for name in DETAIL_COLUMNS))
        return replace(example, details=details or example.details)
    return example


def parse_demonstration(name: str, row: Row) -> Example:
    """Parse the conversation in the column `name` of `row`, up to its last trained turn."""
    _check_unpaired_label(row)
    return _create_demonstration(parse_messages(row[name]))


def parse_conversation_prompt(name: str, row: Row) -> Example:
    """Parse the column `name` of `row` as a prompt alone, unless it ends with an assistant turn."""
    if has_final_response(name, row):
        return parse_demonstration(name, row)
    if not (messages := parse_messages(row[name])):
        raise SkipRowError("the messages are missing")
    return Example(messages)


def parse_text_row(row: Row) -> Example:
    """Parse the column `text` of `row` as plain text, or as a conversation if it holds one."""
    return create_example("", row["text"])


def parse_prompt_row(name: str, row: Row) -> Example:
    """Parse the column `name` of `row` as a prompt alone.

    A conversation outside the column `prompt` loses its final assistant turn.
    """
    prompt = parse_prompt_column(row, name)
    if name != "prompt" and isinstance(prompt, list) and prompt:
        prompt = prompt[:-1] if prompt[-1]["role"] == "assistant" else prompt
    if not prompt:
        raise SkipRowError("the prompt is missing")
    return Example(prompt)


def parse_prompt_or_text(row: Row) -> Example:
    """Parse only the prompt of `row`, or its `completion` as plain text if the prompt is empty."""
    if row["prompt"] == "":
        return create_example("", row["completion"])
    return parse_prompt_row("prompt", row)


def has_final_response(name: str, row: Row) -> bool:
    """Return whether the column `name` of `row` holds messages that end with an assistant turn."""
    try:
        return [message["role"] for message in parse_messages(row.peek(name))[-1:]] == ["assistant"]
    except SkipRowError, InputError:
        return False


def _create_demonstration(messages: list[Message]) -> Example:
    """Use the last trained assistant turn as the response. No later turn would have any loss."""
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "assistant" and messages[index].get("weight", 1):
            return Example(messages[:index], *Response.from_message(messages[index]))
    raise SkipRowError("there is no assistant turn to train on")


def _check_unpaired_label(row: Row) -> None:
    if row.cells.keys().isdisjoint(UNPAIRED_LABEL_COLUMNS):
        return
    value = row.get_first(*UNPAIRED_LABEL_COLUMNS)
    if (label := normalize_code(value)) in ("false", "0"):
        raise SkipRowError("the response is labelled as a bad one")
    if label not in ("true", "1", ""):
        raise InputError(
            f"the label {truncate_repr(value)} is neither true nor false: rank by it with "
            "--score-columns, or keep every response with --ignore-columns label"
        )
