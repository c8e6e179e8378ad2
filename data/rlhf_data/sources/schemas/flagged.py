"""The schema that the column flags describe."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from rlhf_data.errors import InputError
from rlhf_data.records import TIE, Prompt
from rlhf_data.sources.cells import normalize_code, parse_number, parse_winner
from rlhf_data.sources.columns import Columns
from rlhf_data.sources.report import SkipRowError
from rlhf_data.sources.rows import Row, normalize_name
from rlhf_data.sources.schemas.examples import UNPAIRED_LABELS, create_example, parse_prompt_row
from rlhf_data.sources.schemas.labels import (
    average_votes,
    create_query,
    create_ranking,
    create_rating,
    parse_rater,
)
from rlhf_data.sources.schemas.pairs import create_choice, find_pair_prompt
from rlhf_data.sources.schemas.prompts import PROMPT_COLUMNS, find_prompt, parse_prompt
from rlhf_data.sources.schemas.registry import get_labelled_schemas
from rlhf_data.sources.schemas.schema import DatasetSchema, ParsedRow, TextPolicy


def get_flagged_schemas(columns: Columns) -> list[DatasetSchema]:
    """Return the schemas that `columns` allows, or [] if it names no prompt and no response.

    The last schema has the fewest required columns.
    """
    if columns.names_responses:
        return [_create_schema("the column flags say", columns)]
    if not (prompt_name := normalize_name(columns.prompt_column)):
        return []
    sides = replace(columns, chosen_column="chosen", rejected_column="rejected")
    return [
        _create_schema("chosen and rejected", sides),
        *(schema for schema in get_labelled_schemas() if schema.columns[0] == prompt_name),
        DatasetSchema("prompts alone", (prompt_name,), partial(parse_prompt_row, prompt_name)),
    ]


def _create_schema(name: str, columns: Columns) -> DatasetSchema:
    names = (
        *(columns.prompt_column, columns.chosen_column, columns.rejected_column),
        *(*columns.response_columns, *columns.winner_columns, *columns.score_columns),
        *(columns.probability_column, columns.rater_column),
    )
    policy: TextPolicy = "prompt_names" if columns.prompt_column else "prose"
    parse = partial(_parse_row, columns, _get_winner_codes(columns))
    required_names = tuple(map(normalize_name, filter(None, names)))
    infers_prompt = bool(columns.chosen_column)
    return DatasetSchema(name, required_names, parse, policy, infers_prompt=infers_prompt)


def _get_winner_codes(columns: Columns) -> dict[str, float | None]:
    meanings = (
        (columns.first_wins, 1.0),
        (columns.second_wins, 0.0),
        (columns.tie_codes, TIE),
        (columns.skip_codes, None),
    )
    codes: dict[str, float | None] = {}
    for spellings, p in meanings:
        for code in map(normalize_code, spellings):
            if codes.setdefault(code, p) != p:
                raise InputError(f"the winner code {code!r} was given two meanings")
    return codes


def _parse_row(columns: Columns, codes: dict[str, float | None], row: Row) -> ParsedRow:
    labeller = parse_rater(row[columns.rater_column]) if columns.rater_column else ""
    if columns.chosen_column:
        chosen, rejected = row[columns.chosen_column], row[columns.rejected_column]
        return create_choice(row, _parse_prompt(columns, row), chosen, rejected, labeller)
    if columns.score_columns:
        return _parse_scored_row(columns, row, labeller)
    prompt, responses = _parse_prompt(columns, row), _flatten_cells(row, columns.response_columns)
    if columns.winner_columns:
        votes = [parse_winner(vote, codes) for vote in _flatten_cells(row, columns.winner_columns)]
    elif columns.probability_column:
        votes = [parse_number(row[columns.probability_column])]
    elif len(responses) == 1:
        return create_example(prompt, responses[0])
    else:
        return create_query(prompt, responses)
    return average_votes(create_query(prompt, responses), votes, labeller)


def _parse_prompt(columns: Columns, row: Row) -> Prompt:
    if columns.prompt_column:
        return parse_prompt(row[columns.prompt_column])
    if columns.chosen_column:
        return find_pair_prompt(row, row[columns.chosen_column])
    if row.cells.keys().isdisjoint(PROMPT_COLUMNS):
        raise InputError("no column has a usual name for prompts: give --prompt-column")
    return find_prompt(row)


def _parse_scored_row(columns: Columns, row: Row, labeller: str) -> ParsedRow:
    responses = _flatten_cells(row, columns.response_columns)
    if len(responses) == 1:
        values = [_flatten_cells(row, columns.score_columns)]
    elif len(responses) == len(columns.score_columns):
        values = [row[name] for name in columns.score_columns]
    else:
        values = _flatten_cells(row, columns.score_columns)
    scores, lowest_wins = list(map(_average_scores, values)), columns.best_score == "lowest"
    prompt = _parse_prompt(columns, row)
    if len(responses) == 1:
        if columns.rater_column and not labeller:
            raise SkipRowError("the rater is missing")
        score = -scores[0] if scores[0] and lowest_wins else scores[0]
        return create_rating(prompt, responses[0], score, labeller)
    if len(responses) == len(scores):  # A row may fill only some of its response columns.
        pairs = [pair for pair in zip(responses, scores, strict=True) if pair != (None, None)]
        responses, scores = [response for response, _ in pairs], [score for _, score in pairs]
    return create_ranking(create_query(prompt, responses), scores, labeller, lowest_wins)


def _average_scores(value: Any) -> float | None:
    """Return one score, or the mean of a list of several raters' scores."""
    values = value if isinstance(value, list) else [value]
    if any(isinstance(item, bool) for item in values):
        raise InputError(f"{UNPAIRED_LABELS}: read the source with no column flags")
    scores = [score for score in map(parse_number, values) if score is not None]
    return fmean(scores) if scores else None


def _flatten_cells(row: Row, names: Sequence[str]) -> list[Any]:
    """Return the cells of the columns `names`. A list that is not messages counts as several."""
    values: list[Any] = []
    for cell in map(row.__getitem__, names):
        is_multiple = isinstance(cell, list) and not any(isinstance(item, dict) for item in cell)
        values += cell if is_multiple else [cell]
    return values
