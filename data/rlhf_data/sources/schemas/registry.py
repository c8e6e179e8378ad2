"""The schemas that are recognized by their columns. The first that matches a source is used."""

from collections.abc import Mapping
from functools import partial
from itertools import product

from rlhf_data.records import TIE
from rlhf_data.sources.schemas import examples, pairs, public
from rlhf_data.sources.schemas.context import CONTEXT_COLUMNS
from rlhf_data.sources.schemas.preference_file import parse_preference_line
from rlhf_data.sources.schemas.prompts import (
    CONVERSATION_COLUMNS,
    PROMPT_COLUMNS,
    PROMPT_ONLY_COLUMNS,
    QUESTION_COLUMNS,
)
from rlhf_data.sources.schemas.schema import DatasetSchema

LABEL_NAMES = (
    "score|rating|rank|reward|stars?$|grade|winner|best|better|prefer|chosen|reject|vote|choice"
    "|comparison|response|completion"
)
"""Columns that an unlabelled schema must not ignore."""
PROMPT_METADATA_NAMES = (
    "(.*_)?(id|idx|index|source|category|topic|split|subset|lang|language|meta|model|date|audit)"
    "|unnamed.*"
)


def get_record_schemas() -> list[DatasetSchema]:
    """Return the schemas that `read` recognizes."""
    return [*get_labelled_schemas(), *_get_unlabelled_schemas()]


def get_prompt_schemas() -> list[DatasetSchema]:
    """Return the schemas that `read_prompts` recognizes, which allow any other columns."""
    return [
        *get_labelled_schemas(),
        DatasetSchema("queries", ("prompt", "responses"), parse_preference_line),
        DatasetSchema(
            "examples",
            ("prompt", "completion"),
            examples.parse_prompt_or_text,
            "prose",
        ),
        *(
            DatasetSchema("prompts", (name,), partial(examples.parse_prompt_row, name), "prose")
            for name in PROMPT_ONLY_COLUMNS
        ),
        DatasetSchema("text", ("text",), examples.parse_text_row),
    ]


def get_labelled_schemas() -> list[DatasetSchema]:
    """Return the schemas whose rows have comparisons or ratings."""
    sides, message_sides = ("chosen", "rejected"), ("chosen_messages", "rejected_messages")
    parse_sides = partial(pairs.parse_pair, *sides)
    signed_codes = {str(code): TIE if code == 0 else float(code < 0) for code in range(-3, 4)}
    return [
        DatasetSchema(
            "preference file", ("prompt", "responses", "comparisons"), parse_preference_line
        ),
        *(
            DatasetSchema(
                "chosen and rejected", (name, *sides), parse_sides, "prose", infers_prompt=True
            )
            for name in PROMPT_COLUMNS
        ),
        DatasetSchema(
            "chosen and rejected with no prompt column",
            sides,
            parse_sides,
            "prose",
            infers_prompt=True,
        ),
        DatasetSchema(
            "LLaMA-Factory v1", message_sides, partial(pairs.parse_pair, *message_sides), "prose"
        ),
        *(
            DatasetSchema("ms-swift", names, pairs.parse_swift_pair, "prose")
            for names in [
                ("messages", "rejected_response"),
                ("messages", "rejected_messages"),
                ("query", "response", "rejected_response"),
            ]
        ),
        DatasetSchema(
            "OpenAI preferences",
            ("input", "preferred_output", "non_preferred_output"),
            pairs.parse_openai_pair,
            "prose",
        ),
        DatasetSchema("Label Studio", ("data", "annotations"), public.parse_label_studio_task),
        DatasetSchema(
            "summarize_from_feedback", ("info", "summaries", "choice"), public.parse_summary_pair
        ),
        DatasetSchema(
            "UltraFeedback",
            ("instruction", "completions"),
            partial(public.parse_scored_list, "completions.response", "completions.overall_score"),
        ),
        DatasetSchema(
            "Nectar",
            ("prompt", "answers"),
            partial(public.parse_scored_list, "answers.answer", "answers.rank", lowest_wins=True),
            row_predicate=public.has_ranked_answers,
        ),
        DatasetSchema(
            "HelpSteer", ("prompt", "response", "helpfulness"), public.parse_helpsteer_rating
        ),
        _create_coded_schema(
            "HelpSteer2", "prompt response_1 response_2 preference_strength", signed_codes
        ),
        _create_coded_schema(
            "HelpSteer3", "context response1 response2 overall_preference", signed_codes
        ),
        _create_coded_schema("SHP", "history human_ref_a human_ref_b labels", {"1": 1, "0": 0}),
        *(
            DatasetSchema("Arena", names, public.parse_arena_pair)
            for names in [
                ("prompt", "response_a", "response_b", "winner"),
                ("prompt", "response_a", "response_b", "winner_model_a"),
                ("conversation_a", "conversation_b", "winner"),
            ]
        ),
        DatasetSchema(
            "AlpacaEval",
            ("instruction", "output_1", "output_2", "preference"),
            public.parse_alpaca_eval_pair,
        ),
        DatasetSchema(
            "scored texts",
            ("text", "score"),
            public.parse_scored_texts,
            row_predicate=lambda row: isinstance(row.peek("text"), list),
            infers_prompt=True,
        ),
    ]


def _create_coded_schema(name: str, columns: str, codes: Mapping[str, float]) -> DatasetSchema:
    """`codes` maps a winner code to the probability that the first response is better."""
    names = tuple(columns.split())
    return DatasetSchema(name, names, partial(public.parse_coded_pair, names, codes))


def _get_unlabelled_schemas() -> list[DatasetSchema]:
    any_label = f"{LABEL_NAMES}|^labels?$"
    schemas = [
        DatasetSchema(
            "queries", ("prompt", "responses"), parse_preference_line, excluded_names=any_label
        )
    ]
    for names in product(QUESTION_COLUMNS, ("completion", "response", "output")):
        parse = partial(examples.parse_completion, *names)
        schemas.append(
            DatasetSchema("examples", names, parse, "prose", LABEL_NAMES, has_unpaired_labels=True)
        )
    for name in CONVERSATION_COLUMNS:
        schemas += [
            DatasetSchema(
                "conversations",
                (name,),
                partial(examples.parse_demonstration, name),
                "prose",
                f"{LABEL_NAMES}|^labels$",
                partial(examples.has_final_response, name),
                has_unpaired_labels=True,
            ),
            DatasetSchema(
                "conversations with no final response",
                (name,),
                partial(examples.parse_conversation_prompt, name),
                "prose",
                any_label,
            ),
        ]
    text_exclusions = f"{LABEL_NAMES}|^({'|'.join(QUESTION_COLUMNS)})$"
    schemas.append(
        DatasetSchema("text", ("text",), examples.parse_text_row, excluded_names=text_exclusions)
    )
    unknown_name = f"^(?!({PROMPT_METADATA_NAMES}|{'|'.join(sorted(CONTEXT_COLUMNS))})$)"
    for name in QUESTION_COLUMNS:
        parse = partial(examples.parse_prompt_row, name)
        schemas.append(DatasetSchema("prompts alone", (name,), parse, "prose", unknown_name))
    return schemas
