"""Schemas of public data sets and labelling tools."""

from collections.abc import Mapping, Sequence

from rlhf_data.errors import InputError
from rlhf_data.records import TIE, Message, Preference, Query
from rlhf_data.sources.cells import (
    decode_json,
    normalize_code,
    parse_list,
    parse_number,
    parse_text,
    parse_winner,
)
from rlhf_data.sources.report import SkipRowError
from rlhf_data.sources.rows import Row
from rlhf_data.sources.schemas.labels import (
    Rating,
    average_votes,
    create_query,
    create_ranking,
    create_rating,
    create_text_query,
    parse_rater,
)
from rlhf_data.sources.schemas.messages import parse_messages
from rlhf_data.sources.schemas.prompts import find_prompt, parse_prompt

ARENA_CODES = {"model_a": 1.0, "model_b": 0.0} | dict.fromkeys(
    ["tie", "tie (bothbad)", "tie (inconsistent)", "both_bad"], TIE
)
LABEL_STUDIO_CODES = {"left": 1.0, "right": 0.0, "none": None}


def parse_summary_pair(row: Row) -> Preference:
    """Parse a `row` of OpenAI's summarize-from-feedback comparisons."""
    post = parse_text(row["info.post"] or row["info.article"], "the prompt")
    if title := row["info.title"]:
        post = f"{parse_text(title, 'the title')}\n\n{post}"
    pair = create_text_query(post, parse_list(row["summaries.text"], "the responses"))
    vote = parse_winner(row["choice"], {"0": 1, "1": 0})
    return average_votes(pair, [vote], parse_rater(row["worker"]))


def parse_scored_list(
    response_name: str, score_name: str, row: Row, lowest_wins: bool = False
) -> Preference:
    """Parse parallel lists of responses and scores as a ranking.

    Args:
        response_name: The column with the list of responses.
        score_name: The column with the list of scores.
        row: Also holds the prompt, in one of `PROMPT_COLUMNS`.
        lowest_wins: Whether the lower score wins, as with ranks.
    """
    query = create_text_query(find_prompt(row), parse_list(row[response_name], "the responses"))
    scores = list(map(parse_number, parse_list(row[score_name], "the scores")))
    return create_ranking(query, scores, lowest_wins=lowest_wins)


def has_ranked_answers(row: Row) -> bool:
    """Return whether any item in the `answers` list of `row` has a `rank`."""
    ranks = row.peek("answers.rank")
    return isinstance(ranks, list) and any(rank is not None for rank in ranks)


def parse_scored_texts(row: Row) -> Preference:
    """Parse the parallel lists `text` (whole texts or transcripts) and `score` of `row`."""
    query = create_query(find_prompt(row), parse_list(row["text"], "the texts"))
    return create_ranking(query, list(map(parse_number, parse_list(row["score"], "the scores"))))


def parse_coded_pair(
    names: Sequence[str], codes: Mapping[str, float | None], row: Row
) -> Preference:
    """Parse a pair of responses whose winner is given as a code.

    Args:
        names: The columns of the prompt, the two responses and the winner code, in that order.
        codes: The probability that the first response wins, by normalized code. None is no label.
        row: The row to parse.
    """
    prompt, first, second, winner = (row[name] for name in names)
    pair = create_text_query(parse_prompt(prompt), [first, second])
    return average_votes(pair, [parse_winner(winner, codes)])


def parse_helpsteer_rating(row: Row) -> Rating:
    """Parse a `row` of HelpSteer, with `helpfulness` as the score."""
    return create_rating(find_prompt(row), row["response"], parse_number(row["helpfulness"]))


def parse_alpaca_eval_pair(row: Row) -> Preference:
    """Parse a `row` whose `preference` is 1 + P(`output_2` wins), or 0 (an AlpacaEval 1 tie)."""
    pair = create_text_query(find_prompt(row), [row["output_1"], row["output_2"]])
    preference = parse_number(row["preference"])
    if preference and not 1 <= preference <= 2:
        raise InputError(f"AlpacaEval's preference must be from 1 to 2, not {preference:g}")
    vote = None if preference is None else 2 - preference if preference else TIE
    return average_votes(pair, [vote], parse_rater(row["annotator"]))


def parse_arena_pair(row: Row) -> Preference:
    """Parse a `row` of Chatbot Arena or MT-Bench, whose winner is a code or one-hot columns."""
    if "winner" in row:
        winner = row["winner"]
    else:
        winner = " and ".join(
            side
            for side in ("model_a", "model_b", "tie")
            if normalize_code(row[f"winner_{side}"]) in ("1", "true")
        )
    votes = [parse_winner(winner, ARENA_CODES)]
    return average_votes(_parse_arena_query(row), votes, parse_rater(row["judge"]))


def _parse_arena_query(row: Row) -> Query:
    if "conversation_a" in row:
        conversations = [parse_messages(row[f"conversation_{side}"]) for side in "ab"]
        turn = parse_number(row["turn"])
        return create_query("", [_truncate_turns(messages, turn) for messages in conversations])
    cells = [row["prompt"], row["response_a"], row["response_b"]]
    turn_lists = list(map(decode_json, cells))
    if all(isinstance(turns, list) and turns for turns in turn_lists):
        if any(len(turns) > 1 for turns in turn_lists):
            raise SkipRowError("the vote is on several turns, not on one response")
        cells = [turns[0] for turns in turn_lists]
    return create_text_query(parse_text(cells[0], "the prompt"), cells[1:])


def _truncate_turns(messages: list[Message], turn: float | None) -> list[Message]:
    """End `messages` at the assistant's reply number `turn`, which MT-Bench's vote is about."""
    indices = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return messages[: indices[int(turn) - 1] + 1] if turn and 1 <= turn < len(indices) else messages


def parse_label_studio_task(row: Row) -> Preference | Query:
    """Average the votes in `row`, a Label Studio task. One with no annotations gives a `Query`."""
    prompt = parse_prompt(row["data.prompt"])
    pair = create_text_query(prompt, [row["data.answer1"], row["data.answer2"]])
    if not row["annotations"]:
        return pair
    names, votes = [], []
    for annotation in parse_list(row["annotations"], "the annotations"):
        if isinstance(annotation, Mapping) and not (fields := Row(annotation))["was_cancelled"]:
            for side in parse_list(fields["result.value.selected"] or [], "the results"):
                if (vote := parse_winner(side, LABEL_STUDIO_CODES)) is not None:
                    names.append(fields.get_first("completed_by.email", "completed_by"))
                    votes.append(vote)
    return average_votes(pair, votes, parse_rater(names))
