"""Schemas with a chosen and a rejected response."""

from itertools import product
from typing import Any

from rlhf_data.records import TIE, Comparison, Preference, Prompt, get_responses
from rlhf_data.sources.cells import parse_number
from rlhf_data.sources.report import SkipRowError
from rlhf_data.sources.rows import Row
from rlhf_data.sources.schemas.context import add_tools
from rlhf_data.sources.schemas.labels import create_query
from rlhf_data.sources.schemas.messages import parse_messages
from rlhf_data.sources.schemas.prompts import find_prompt, parse_prompt_column, parse_transcript
from rlhf_data.sources.schemas.tools import parse_tools

SCORE_COLUMNS = tuple(
    (template.format("chosen"), template.format("rejected"))
    for word in ("score", "rating", "reward")
    for template in (f"{word}_{{}}", f"{{}}_{word}")
)


def create_choice(
    row: Row, prompt: Prompt, chosen: Any, rejected: Any, labeller: str = ""
) -> Preference:
    """Return the preference of every chosen response over every rejected one.

    Args:
        row: Its score and status columns, if any, can make a single pair a tie or skip it.
        prompt: May be empty if the responses are whole conversations.
        chosen: A response, a conversation, or a list of texts.
        rejected: Takes the same forms as `chosen`.
        labeller: The name of the person or model that chose.
    """
    chosen_values, rejected_values = _list_alternatives(chosen), _list_alternatives(rejected)
    query = create_query(prompt, chosen_values + rejected_values)
    chosen_count = len(chosen_values)
    if len(set(query.items)) < len(query.items):
        responses = get_responses(query)
        if set(responses[:chosen_count]) == set(responses[chosen_count:]):
            raise SkipRowError("the chosen and rejected responses are the same")
    p = _get_chosen_probability(row) if len(query.items) == 2 else 1.0
    index_pairs = product(range(chosen_count), range(chosen_count, len(query.items)))
    comparisons = tuple([Comparison(i, j, p) for i, j in index_pairs])
    return Preference(query, comparisons, labeller)


def find_pair_prompt(row: Row, chosen: Any) -> Prompt:
    """Return the prompt in `row`, which is optional if `chosen` is a whole conversation."""
    if None not in row.cells.values():
        return find_prompt(row)
    is_conversation = isinstance(chosen, list) and not _is_text_list(chosen)
    return find_prompt(row, is_optional=is_conversation or bool(parse_transcript(chosen)))


def parse_pair(chosen_name: str, rejected_name: str, row: Row) -> Preference:
    """Parse the preference of the column `chosen_name` over `rejected_name` in `row`."""
    chosen, rejected = row[chosen_name], row[rejected_name]
    return create_choice(row, find_pair_prompt(row, chosen), chosen, rejected)


def parse_openai_pair(row: Row) -> Preference:
    """Parse a `row` of OpenAI's preference fine-tuning format."""
    prompt = add_tools(parse_messages(row["input.messages"]), parse_tools(row["input.tools"]))
    return create_choice(row, prompt, row["preferred_output"], row["non_preferred_output"])


def parse_swift_pair(row: Row) -> Preference:
    """Parse an ms-swift `row`, in which the last of `messages` is the chosen response."""
    if "messages" not in row:
        prompt = parse_prompt_column(row, "query")
        return create_choice(row, prompt, row["response"], row["rejected_response"])
    messages = parse_messages(row["messages"])
    if rejected_messages := row["rejected_messages"]:
        return create_choice(row, "", messages, rejected_messages)
    return create_choice(row, messages[:-1], messages[-1:], row["rejected_response"])


def _get_chosen_probability(row: Row) -> float:
    """Return 1, or `TIE` if the row's scores of the two responses are equal."""
    for chosen_name, rejected_name in SCORE_COLUMNS:
        if chosen_name in row.cells and rejected_name in row.cells:
            chosen, rejected = parse_number(row[chosen_name]), parse_number(row[rejected_name])
            if chosen is None or rejected is None:
                continue
            if chosen < rejected:
                raise SkipRowError(
                    f"its scores contradict its label, with {chosen_name} below {rejected_name} "
                    "(to keep it, give both to --ignore-columns)"
                )
            return TIE if chosen == rejected else 1.0
    return TIE if row.cells.get("status") == "tie" and row["status"] else 1.0


def _list_alternatives(value: Any) -> list[Any]:
    return value if isinstance(value, list) and _is_text_list(value) else [value]


def _is_text_list(value: list[Any]) -> bool:
    """Return whether `value` is a list of responses, and not of messages or their JSON."""
    return bool(value) and all(
        isinstance(item, str) and not item.startswith('{"role"') for item in value
    )
