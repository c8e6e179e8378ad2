"""Adding a row's system message, history, context, input and tools to its prompt, in any schema."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlhf_data.records import Message, Preference, Prompt, format_prompt, get_tools, to_messages
from rlhf_data.sources.cells import decode_json, parse_text
from rlhf_data.sources.columns import Columns
from rlhf_data.sources.report import SkipRowError
from rlhf_data.sources.rows import Row, normalize_name
from rlhf_data.sources.schemas.messages import parse_messages
from rlhf_data.sources.schemas.schema import ParsedRow
from rlhf_data.sources.schemas.tools import parse_tools

SYSTEM_COLUMNS = ("system", "system_prompt", "system_message")
HISTORY_COLUMNS = ("history", "chat_history")
MEDIA_COLUMNS = ("image", "images", "image_url", "video", "videos", "audio", "audios")
COLUMN_ROLES = {
    **dict.fromkeys(MEDIA_COLUMNS, "media"),
    "input": "input",
    **dict.fromkeys(["context", *HISTORY_COLUMNS], "context"),
    **dict.fromkeys(SYSTEM_COLUMNS, "system"),
    "tools": "tools",
}
"""How each column joins the prompt."""
ROLE_ORDER = ("media", "input", "flagged input", "context", "system", "tools")
CONTEXT_COLUMNS = frozenset(COLUMN_ROLES)
SEPARATOR = "\n\n"


class PromptAssembler:
    """Completes prompts with the `CONTEXT_COLUMNS` that their schema did not read itself."""

    def __init__(
        self, columns: Columns, sample: Sequence[Row], schema_names: Collection[str]
    ) -> None:
        """Assign each context column its role.

        Args:
            columns: Its `input_column` and `system_column` are added to the context columns.
            sample: The source's first rows, which determine `uses_messages`.
            schema_names: The columns that the schema reads itself.
        """
        input_name, system_name = map(normalize_name, (columns.input_column, columns.system_column))
        flagged_roles = {input_name: "flagged input", system_name: "system"}
        self.flagged_roles = {name: role for name, role in flagged_roles.items() if name}
        self.roles = COLUMN_ROLES | self.flagged_roles
        self.ordered_names = sorted(self.roles, key=lambda name: ROLE_ORDER.index(self.roles[name]))
        turn_names = {system_name, *SYSTEM_COLUMNS, *HISTORY_COLUMNS} - {input_name, *schema_names}
        self.uses_messages = any(
            not _is_empty(row.peek(name)) for name in turn_names for row in sample
        )
        """Whether some rows need messages, in which case all get them and are rendered alike."""

    def add_context(self, item: ParsedRow, row: Row) -> ParsedRow:
        """Return `item`, which was parsed from `row`, with its whole prompt."""
        names = (row.cells.keys() & CONTEXT_COLUMNS).difference(row.accessed)
        if not (names or self.flagged_roles or self.uses_messages):
            return item
        body = item.query if isinstance(item, Preference) else item
        prompt = body.prompt
        for name in sorted(names.union(self.flagged_roles), key=self.ordered_names.index):
            is_container = name == "input" and isinstance(row.peek(name), dict)
            if not (is_container or _is_empty(value := row[name])):
                prompt = _add_cell(prompt, self.roles[name], name, value, row)
        prompt = to_messages(prompt) if self.uses_messages else prompt
        if prompt is body.prompt:
            return item
        if isinstance(item, Preference):
            return replace(item, query=replace(item.query, prompt=prompt))
        return replace(item, prompt=prompt)


def _add_cell(prompt: Prompt, role: str, name: str, value: Any, row: Row) -> Prompt:
    """Return `prompt` with `value`, the non-empty cell `name` of `row`, added in its `role`."""
    match role:
        case "media":
            raise SkipRowError("it has images, video or audio, which cannot be kept")
        case "system":
            return _prepend_messages(prompt, _parse_system(value))
        case "tools":
            return add_tools(prompt, parse_tools(value))
        case "context" if (history := _parse_history(decode_json(value))) is not None:
            return _prepend_messages(prompt, history)
    parts = value if isinstance(value, list) else [value]
    text = SEPARATOR.join([parse_text(part, f"the column {name}") for part in parts])
    is_required = role == "flagged input" or (role == "input" and "instruction" in row.accessed)
    if is_required or text not in format_prompt(prompt):
        return _add_user_text(prompt, text, is_prefix=role == "context")
    return prompt


def add_tools(prompt: Prompt, tools: list[dict[str, Any]]) -> Prompt:
    """Return `prompt` with `tools` in its first message, or unchanged if `tools` is empty."""
    if not tools:
        return prompt
    first_message, *others = to_messages(prompt) or [{"role": "system", "content": ""}]
    return [{**first_message, "tools": tools}, *others]


def _is_empty(value: Any) -> bool:
    return value in (None, "", [], "[]") or value != value  # pandas writes NaN for a missing cell.


def _parse_system(value: Any) -> list[Message]:
    items = value if isinstance(value, list) else [value]
    if not isinstance(value, str) and all(
        isinstance(item, Mapping) and ("role" in item or "from" in item) for item in items
    ):
        return parse_messages(items)
    return parse_messages({"role": "system", "content": value})


def _parse_history(value: Any) -> list[Message] | None:
    """Return messages from messages or `[question, answer]` pairs, and None from anything else."""
    if not isinstance(value, list) or not any(isinstance(item, list | Mapping) for item in value):
        return None
    if not all(isinstance(item, list) and len(item) == 2 for item in value):
        return parse_messages(value)
    return [
        {"role": role, "content": parse_text(text, "a turn of the history")}
        for pair in value
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _add_user_text(prompt: Prompt, text: str, is_prefix: bool) -> Prompt:
    """Put `text` before the first user message's content, or after the last one's."""
    if isinstance(prompt, str):
        return SEPARATOR.join(filter(None, [text, prompt] if is_prefix else [prompt, text]))
    indices = [index for index, message in enumerate(prompt) if message["role"] == "user"]
    if not indices:
        return [*prompt, {"role": "user", "content": text}]
    index = indices[0 if is_prefix else -1]
    content = _add_user_text(prompt[index]["content"], text, is_prefix)
    return [*prompt[:index], {**prompt[index], "content": content}, *prompt[index + 1 :]]


def _prepend_messages(prompt: Prompt, earlier: list[Message]) -> Prompt:
    """Put `earlier` before the turns of `prompt`, with a single system message at the start."""
    messages, tools = to_messages(prompt), get_tools(prompt)
    if tools:
        messages = [
            {key: value for key, value in messages[0].items() if key != "tools"},
            *messages[1:],
        ]
    system = messages[:1] if messages and messages[0]["role"] == "system" else []
    turns = messages[len(system) :]
    if system and earlier and earlier[0]["role"] == "system":
        texts = dict.fromkeys([earlier[0]["content"], system[0]["content"]])
        system = [{"role": "system", "content": SEPARATOR.join(filter(None, texts))}]
        earlier = earlier[1:]
    is_repeated = turns[: len(earlier)] == earlier
    return add_tools(system + (turns if is_repeated else earlier + turns), tools)
