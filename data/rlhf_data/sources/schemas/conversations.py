"""Separating the prompt from the responses in messages, transcripts and whole texts."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlhf_data.records import Message, Prompt, Response
from rlhf_data.sources.cells import parse_text
from rlhf_data.sources.report import SkipRowError
from rlhf_data.sources.schemas.messages import parse_messages
from rlhf_data.sources.schemas.prompts import parse_transcript


def parse_conversations(prompt: Prompt, values: Sequence[Any]) -> list[list[Message]] | None:
    """Return `values` as one conversation each, or None if they are plain responses to `prompt`."""
    conversations = [
        parse_messages(value) if isinstance(value, list | Mapping) else parse_transcript(value)
        for value in values
    ]
    if not any(conversations):
        return None
    if prompt and not all(conversations) and all(isinstance(value, str) for value in values):
        return None
    return [
        messages or [{"role": "assistant", "content": parse_text(value, "a response")}]
        for messages, value in zip(conversations, values, strict=True)
    ]


def extract_responses(prompt: Prompt, values: Sequence[Any]) -> tuple[Prompt, list[Response]]:
    """Return `prompt` joined with the shared turns of `values`, and the responses.

    Each value is a response, or a conversation that ends with one.
    """
    if (conversations := parse_conversations(prompt, values)) is None:
        return prompt, [Response(parse_text(value, "a response")) for value in values]
    if any(messages[-1]["role"] != "assistant" for messages in conversations):
        raise SkipRowError("the last turn is not the assistant's")
    context = conversations[0][:-1]
    if any(messages[:-1] != context for messages in conversations[1:]):
        raise SkipRowError("the conversations differ before the last turn")
    responses = [Response.from_message(messages[-1]) for messages in conversations]
    return context if prompt in conversations else join_prompt(prompt, context), responses


def join_prompt(prompt: Prompt, context: list[Message]) -> list[Message]:
    """Return `prompt` followed by `context`, without the turns that `context` repeats."""
    if not prompt:
        return context
    if isinstance(prompt, str):
        if not any(message["role"] == "user" for message in context):
            system_count = int(bool(context) and context[0]["role"] == "system")
            question = {"role": "user", "content": prompt}
            return [*context[:system_count], question, *context[system_count:]]
        if not _is_repeated(prompt, context):
            raise SkipRowError("the conversation does not contain the text of the prompt column")
        return context
    for start in range(2 if prompt[0]["role"] == "system" else 1):
        if context[: len(prompt) - start] == prompt[start:]:
            return prompt[:start] + context
    if context and context[0]["role"] == "system" and context[1 : len(prompt) + 1] == prompt:
        return context
    return prompt + context


def _is_repeated(prompt: str, context: list[Message]) -> bool:
    """Return whether `prompt` is a part of a message of `context`, or a rendering of one."""
    if any(prompt in message["content"] for message in context):
        return True
    prompt = "".join(prompt.split())
    texts = ("".join(message["content"].split()) for message in context)
    return any(prompt in text or (text and text in prompt) for text in texts)


def split_common_prefix(texts: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """Split whole `texts` after the last whole word that they share, leaving none of them empty."""
    first, last = min(map(str.rstrip, texts)), max(map(str.rstrip, texts))
    mismatches = (index for index, char in enumerate(first) if char != last[index])
    prefix = first[: next(mismatches, len(first))]
    end = next((index for index in reversed(range(len(prefix))) if prefix[index].isspace()), 0)
    prompt = prefix[:end].rstrip()
    return prompt, tuple(text[len(prompt) :] for text in texts)
