"""Transformations of messages that do not depend on a template."""

import re
from collections.abc import Sequence
from itertools import count, takewhile
from typing import Any

from rlhf_data import Message, Prompt

THINK_START, THINK_END = "<think>\n", "\n</think>\n\n"
"""Delimiters of reasoning, for templates that have none of their own."""
INLINE_REASONING = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)


def extract_reasoning(message: Message) -> Message:
    """Return `message` with a leading `<think>` block moved to its `reasoning_content`."""
    match = INLINE_REASONING.match(message["content"])
    if message["role"] != "assistant" or not match or message.get("reasoning_content"):
        return message
    reasoning = {"reasoning_content": match[1].strip()} if match[1].strip() else {}
    return message | {"content": message["content"][match.end() :]} | reasoning


def inline_reasoning(message: Message) -> Message:
    """Return `message` with its `reasoning_content` moved to a leading `<think>` block."""
    if not (reasoning := message.get("reasoning_content")):
        return message
    content = f"{THINK_START}{reasoning}{THINK_END}{message['content']}"
    return remove_keys(message, "reasoning_content") | {"content": content}


def remove_keys(message: Message, *keys: str) -> Message:
    """Return a shallow copy of `message` without `keys`."""
    return {key: value for key, value in message.items() if key not in keys}


def renumber_call_ids(messages: Sequence[Message]) -> list[Message]:
    """Return `messages` with tool call ids of nine alphanumeric characters, as Mistral needs."""
    call_numbers, result_numbers = count(), count()
    new_ids: dict[str | None, str] = {}
    renumbered = []
    for message in messages:
        if calls := message.get("tool_calls"):
            identified = [call | {"id": f"call{next(call_numbers):05}"} for call in calls]
            new_ids |= {
                a["id"]: b["id"] for a, b in zip(calls, identified, strict=True) if "id" in a
            }
            message = message | {"tool_calls": identified}
        elif message["role"] == "tool":
            default_id = f"call{next(result_numbers):05}"
            message = message | {
                "tool_call_id": new_ids.get(message.get("tool_call_id"), default_id)
            }
        renumbered.append(message)
    return renumbered


def exclude_history_from_loss(prompt: Prompt) -> Prompt:
    """Return `prompt` with weight 0 on its assistant turns, so SFT trains only the response."""
    if isinstance(prompt, str):
        return prompt
    return [x | {"weight": 0} if x["role"] == "assistant" else x for x in prompt]


def find_turn_starts(messages: Sequence[Message]) -> list[int]:
    """Return the indices in `messages` at which the history can start: each user message's."""
    return [index for index, message in enumerate(messages) if message["role"] == "user"]


def drop_old_turns(messages: Sequence[Message], start: int) -> list[Message]:
    """Return the leading system messages and `messages[start:]`, with the same tools."""
    system = takewhile(lambda message: message["role"] in ("system", "developer"), messages[:start])
    kept = [*system, *messages[start:]]
    tools = {"tools": messages[0]["tools"]} if "tools" in messages[0] else {}
    return [kept[0] | tools, *kept[1:]]


def replace_with_sentinels(messages: Sequence[Message]) -> tuple[list[Message], dict[str, str]]:
    """Replace every piece of content in `messages`, other than reasoning, with a unique word.

    Returns:
        The conversation with the same structure, and the description of each word's piece.
    """
    descriptions: dict[str, str] = {}

    def create_sentinel(description: str) -> str:
        descriptions[sentinel := f"zq{len(descriptions)}qz"] = description
        return sentinel

    def replace_tool(tool: dict[str, Any]) -> dict[str, Any]:
        name = {"name": create_sentinel("tool definitions")}
        return tool | ({"function": tool["function"] | name} if "function" in tool else name)

    def replace_call(call: dict[str, Any]) -> dict[str, Any]:
        return call | {"function": {"name": create_sentinel("tool calls"), "arguments": {}}}

    replaced = []
    for original in messages:
        message = remove_keys(original, "reasoning_content", "weight")
        if calls := message.get("tool_calls"):
            message["tool_calls"] = list(map(replace_call, calls))
        if tools := message.get("tools"):
            message["tools"] = list(map(replace_tool, tools))
        if message["content"].strip():
            description = "text beside a tool call" if calls else f"{message['role']} messages"
            message["content"] = create_sentinel(description)
        replaced.append(message)
    return replaced, descriptions
