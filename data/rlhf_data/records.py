"""The record types: queries, preferences and examples, and the conversations in them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple, Self

from rlhf_data.errors import InputError

type Message = dict[str, Any]
"""One turn of a conversation, in the form that transformers' chat templates take.

`role` and `content` are always present, and `content` is always a string. The optional keys are:

- `reasoning_content` (assistant): the reasoning that precedes the reply.
- `tool_calls` (assistant): `{"type": "function", "function": {"name": ..., "arguments": {...}}}`
  objects, each with an optional `id`.
- `name` and `tool_call_id` (tool): the call that this result answers. Any role may have a `name`.
- `weight` (assistant): 0 excludes the turn from the SFT loss.
- `tools` (first message only): the JSON schemas of the tools that the conversation offers.
"""

type Prompt = str | list[Message]

TIE = 0.5
INFERRED_PROMPT_KEY = "prompt_is_common_prefix"
"""Marks, in an audit record, a prompt that is only the shared start of whole texts."""


class Comparison(NamedTuple):
    """Item `i` is better than item `j` with probability `p`."""

    i: int
    j: int
    p: float


@dataclass(frozen=True)
class ResponseDetails:
    """The parts of an assistant turn other than its reply text."""

    reasoning: str = ""
    tool_calls: tuple[dict[str, Any], ...] = ()
    finished: bool = True
    """False if sampling stopped at the token limit. No end token is trained after it."""

    def __bool__(self) -> bool:
        return bool(self.reasoning or self.tool_calls or not self.finished)

    def __hash__(self) -> int:
        return hash((self.reasoning, len(self.tool_calls), self.finished))


class Response(NamedTuple):
    """A whole assistant turn."""

    content: str
    details: ResponseDetails = ResponseDetails()

    def to_message(self) -> Message:
        message: Message = {"role": "assistant", "content": self.content}
        if self.details.reasoning:
            message["reasoning_content"] = self.details.reasoning
        if self.details.tool_calls:
            message["tool_calls"] = list(self.details.tool_calls)
        return message

    @classmethod
    def from_message(cls, message: Message) -> Self:
        """Return the finished response that the assistant's `message` holds."""
        if len(message) == 2:  # Only a role and content.
            return cls(message["content"])
        reasoning, calls = message.get("reasoning_content", ""), message.get("tool_calls", ())
        return cls(message["content"], ResponseDetails(reasoning, tuple(calls)))


@dataclass(frozen=True)
class Query:
    """K >= 2 items to compare: responses to a prompt, or the ids of clips in a store."""

    items: tuple[str, ...]
    prompt: Prompt = ""
    details: tuple[ResponseDetails, ...] = ()
    """One for each item, or empty if every item is a finished reply with no other part."""

    def __post_init__(self) -> None:
        if len(self.items) < 2:
            raise InputError(f"a query needs at least 2 items, not {len(self.items)}")
        if self.details and len(self.details) != len(self.items):
            raise InputError(f"a query has {len(self.items)} items but {len(self.details)} details")
        if self.details and not any(self.details):  # Equal queries have one representation.
            object.__setattr__(self, "details", ())

    @classmethod
    def from_responses(cls, prompt: Prompt, responses: Sequence[Response]) -> Self:
        """Return the query that compares `responses` to `prompt`, with their details."""
        details = tuple(response.details for response in responses)
        items = tuple(response.content for response in responses)
        return cls(items, prompt, details)


@dataclass(frozen=True)
class Preference:
    """One labeller's complete answer to a query. "Cannot tell" gives no preference."""

    query: Query
    comparisons: tuple[Comparison, ...]
    labeller: str = ""
    audit: Mapping[str, Any] = field(default_factory=dict)
    """How the answer was produced, as JSON values."""

    def __post_init__(self) -> None:
        if not self.comparisons:
            raise InputError("a preference needs at least one comparison")
        item_count = len(self.query.items)
        for i, j, p in self.comparisons:
            if i == j or not (0 <= i < item_count and 0 <= j < item_count):
                raise InputError(
                    f"comparison {[i, j, p]} needs two different items of 0..{item_count - 1}"
                )
            if not 0 <= p <= 1:
                raise InputError(f"comparison {[i, j, p]} needs a probability from 0 to 1")

    @classmethod
    def pair(cls, query: Query, p: float, labeller: str = "", **audit: Any) -> Self:
        """Create a preference between the first two items.

        Args:
            query: The compared items.
            p: The probability that the first is better: 1 or 0 is a choice, and 0.5 a tie.
            labeller: The name of the person or model that answered.
            audit: JSON values that describe how the answer was produced.
        """
        return cls(query, (Comparison(0, 1, float(p)),), labeller, audit)

    @classmethod
    def ranking(
        cls, query: Query, scores: Sequence[float], labeller: str = "", **audit: Any
    ) -> Self:
        """Create a preference with all K-choose-2 comparisons.

        Args:
            query: The K compared items.
            scores: One for each item. The higher score wins, and equal scores tie.
            labeller: The name of the person or model that answered.
            audit: JSON values that describe how the answer was produced.
        """
        if len(scores) != len(query.items) or any(score != score for score in scores):
            raise InputError(f"ranking {len(query.items)} items needs a number for each: {scores}")
        comparisons = tuple(
            Comparison(i, j, TIE if a == b else float(a > b))
            for (i, a), (j, b) in combinations(enumerate(scores), 2)
        )
        return cls(query, comparisons, labeller, audit)


def parse_comparisons(triples: Iterable[Sequence[Any]]) -> tuple[Comparison, ...]:
    """Return comparisons from `triples`, their JSON form as `[i, j, p]` lists."""
    return tuple(Comparison(*triple) for triple in triples)


@dataclass(frozen=True)
class Example:
    """A prompt with one response to imitate, or a prompt alone. Plain text has an empty prompt."""

    prompt: Prompt
    response: str | None = None
    details: ResponseDetails = ResponseDetails()


Record = Preference | Query | Example


def get_prompt(record: Record) -> Prompt:
    """Return the prompt of `record`, or of its query if it is a preference."""
    return record.query.prompt if isinstance(record, Preference) else record.prompt


def has_inferred_prompt(record: Record) -> bool:
    """Return whether the prompt of `record` was inferred as the common prefix of whole texts."""
    return isinstance(record, Preference) and bool(record.audit.get(INFERRED_PROMPT_KEY))


def get_responses(record: Record) -> list[Response]:
    """Return the responses of `record` with their details. A prompt alone has none."""
    if isinstance(record, Example):
        return [] if record.response is None else [Response(record.response, record.details)]
    query = record.query if isinstance(record, Preference) else record
    details = query.details or [ResponseDetails()] * len(query.items)
    return list(map(Response, query.items, details, strict=True))


def to_messages(prompt: Prompt) -> list[Message]:
    """Return `prompt` as messages. A non-empty string becomes one user message."""
    if isinstance(prompt, list):
        return prompt
    return [{"role": "user", "content": prompt}] if prompt else []


def get_tools(prompt: Prompt) -> list[dict[str, Any]]:
    """Return the JSON schemas of the tools that `prompt` offers."""
    return prompt[0].get("tools", []) if isinstance(prompt, list) and prompt else []


def format_response(response: Response) -> str:
    """Return `response` as text for a person or a judge: its reply, then its tool calls."""
    calls = (f"Tool call: {_format_function(call)}" for call in response.details.tool_calls)
    return "\n".join(filter(None, [response.content, *calls]))


def format_prompt(prompt: Prompt) -> str:
    """Return `prompt` as text for a person or a judge, with its tools, calls and results."""
    if isinstance(prompt, str):
        return prompt
    tools = [f"Available tool: {_format_function(tool)}" for tool in get_tools(prompt)]
    if len(prompt) == 1 and not tools:
        return format_response(Response.from_message(prompt[0]))
    return "\n".join([*tools, *map(_format_message, prompt)])


def _format_message(message: Message) -> str:
    speaker = "Tool result" if message["role"] == "tool" else message["role"].capitalize()
    if name := message.get("name"):
        speaker = f"{speaker} ({name})"
    return f"{speaker}: {format_response(Response.from_message(message))}"


def _format_function(tool_or_call: dict[str, Any]) -> str:
    return json.dumps(tool_or_call.get("function", tool_or_call), ensure_ascii=False)
