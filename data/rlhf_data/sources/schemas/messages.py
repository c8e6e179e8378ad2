"""Normalizing chat messages: OpenAI, ShareGPT, ms-swift and LLaMA-Factory forms."""

from collections.abc import Mapping
from typing import Any

from rlhf_data.records import Message
from rlhf_data.sources.cells import decode_json, normalize_code, parse_list, parse_text
from rlhf_data.sources.report import SkipRowError
from rlhf_data.sources.rows import Row
from rlhf_data.sources.schemas.tools import parse_tool_calls, parse_tools

ROLE_ALIASES = {
    "human": "user",
    "developer": "system",
    **dict.fromkeys(["gpt", "bot", "model"], "assistant"),
    **dict.fromkeys(["observation", "function", "function_response", "tool_response"], "tool"),
}
CALL_ROLES = ("function_call", "tool_call")
"""Roles whose content is an assistant's tool calls as JSON."""
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
WEIGHT_KEYS = ("weight", "loss_weight", "loss")
MESSAGE_KEYS = frozenset(
    {"role", "from", "content", "value", "name", "tool_call_id", "tool_calls", "function_call"}
    | {"tools", *REASONING_KEYS, *WEIGHT_KEYS}
)
"""The keys of a message that are read. Any other is reported as ignored."""
WEIGHTS = {"0": 0, "false": 0, "1": 1, "true": 1}


def parse_messages(value: Any) -> list[Message]:
    """Return normalized messages from `value`: one message, a list of them, or the list's JSON."""
    messages: list[Message] = []
    for turn in [value] if isinstance(value, Mapping) else parse_list(value, "the messages"):
        if message := _parse_plain_message(turn):
            messages.append(message)
            continue
        if not isinstance(turn := decode_json(turn), Mapping):
            raise SkipRowError("a message has no role")
        fields = Row(turn)
        role = parse_text(fields.get_first("role", "from"), "a message's role").strip().lower()
        message = _parse_message(role, fields)
        if role in CALL_ROLES and messages and messages[-1]["role"] == "assistant":
            messages[-1].setdefault("tool_calls", []).extend(message.get("tool_calls", ()))
        else:
            messages.append(message)
    return messages


def _parse_plain_message(turn: Any) -> Message | None:
    """Parse a turn that has only a common role and a string, or return None. A fast path."""
    if type(turn) is not dict or len(turn) != 2:
        return None
    role, content = turn.get("role") or turn.get("from"), turn.get("content", turn.get("value"))
    if type(content) is not str or role not in ("user", "assistant", "system", "human", "gpt"):
        return None
    return {
        "role": ROLE_ALIASES.get(role, role),
        "content": parse_text(content, "a message's text"),
    }


def _parse_message(role: str, fields: Row) -> Message:
    content = fields.get_first("content", "value")
    if role in CALL_ROLES:
        role, content = "assistant", [{"type": "tool_call", "value": content}]
    role = ROLE_ALIASES.get(role, role)
    texts, reasoning, tool_calls = _parse_content(content)
    if value := fields.get_first(*REASONING_KEYS):
        reasoning.insert(0, parse_text(value, "a message's reasoning"))
    tool_calls += parse_tool_calls(fields.get_first("tool_calls", "function_call"))
    if content is None and not (reasoning or tool_calls):
        raise SkipRowError("a message's text is missing")
    optional_fields = {
        "reasoning_content": "\n".join(reasoning),
        "tool_calls": tool_calls,
        "tools": parse_tools(fields["tools"]),
        **{
            key: parse_text(fields[key], f"a message's {key}")
            for key in ("name", "tool_call_id")
            if fields[key] is not None
        },
    }
    message: Message = {"role": role, "content": "\n".join(texts)}
    message.update((key, value) for key, value in optional_fields.items() if value)
    if role == "assistant" and (weight := normalize_code(fields.get_first(*WEIGHT_KEYS))):
        if weight not in WEIGHTS:
            raise SkipRowError("a message's weight is neither 0 nor 1")
        message["weight"] = WEIGHTS[weight]
    return message


def _parse_content(content: Any) -> tuple[list[str], list[str], list[dict[str, Any]]]:
    """Return the text parts, reasoning parts and tool calls of a string or a list of parts."""
    texts, reasoning, tool_calls = [], [], []
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        if not isinstance(part, Mapping):
            texts.append(parse_text(part, "a message's text"))
            continue
        fields = Row(part)
        value = fields.get_first("text", "value", "thinking", "reasoning")
        match fields["type"]:
            case "text" | "input_text" | "output_text" | None:
                texts.append(parse_text(value, "a message's text"))
            case "thinking" | "reasoning":
                reasoning.append(parse_text(value, "a message's reasoning"))
            case "tool_call" | "tool_use":
                tool_calls += parse_tool_calls(value or part)
            case _:
                raise SkipRowError("a message has a part that is not text, such as an image")
    return texts, reasoning, tool_calls
