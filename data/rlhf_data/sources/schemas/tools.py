"""Normalizing tool definitions and tool calls to the form that chat templates take."""

import json
from collections.abc import Mapping
from typing import Any

from rlhf_data.sources.cells import decode_json, parse_list, parse_text
from rlhf_data.sources.report import SkipRowError


def parse_tools(value: Any) -> list[dict[str, Any]]:
    """Return tool definitions from `value`, a list or its JSON. A bare function is wrapped."""
    return [
        {"type": "function", "function": tool} if "name" in tool else tool
        for tool in _parse_objects(value, "the tools")
    ]


def parse_tool_calls(value: Any) -> list[dict[str, Any]]:
    """Return tool calls from `value` (one call, a list or its JSON), with the arguments decoded."""
    return list(map(_parse_tool_call, _parse_objects(value, "the tool calls")))


def _parse_tool_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function") or call
    if not isinstance(function, Mapping):
        raise SkipRowError("a tool call's function is not an object")
    name = parse_text(function.get("name"), "a tool call's name")
    keys = "arguments", "parameters", "input"
    arguments = decode_json(next(filter(None, map(function.get, keys)), {}))
    if not isinstance(arguments, Mapping):
        raise SkipRowError("a tool call's arguments are not a JSON object")
    _check_encodable(arguments, "a tool call")
    parsed = {"type": "function", "function": {"name": name, "arguments": dict(arguments)}}
    return parsed if call.get("id") is None else {"id": call["id"], **parsed}


def _parse_objects(value: Any, description: str) -> list[dict[str, Any]]:
    if not value or not (value := decode_json(value)):
        return []
    items = [value] if isinstance(value, Mapping) else parse_list(value, description)
    objects = list(map(decode_json, items))
    if not all(isinstance(item, Mapping) for item in objects):
        raise SkipRowError(f"{description} are not JSON objects")
    _check_encodable(objects, "a tool")
    return list(map(dict, objects))


def _check_encodable(value: Any, description: str) -> None:
    """Skip the row if a string inside `value` could not be tokenized."""
    parse_text(json.dumps(value, ensure_ascii=False, default=str), description)
