"""The flags that describe a source and its columns."""

from dataclasses import dataclass
from typing import Literal

from rlhf_data.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a source, where its column names do not say. `a.b` names a nested column."""

    prompt_column: str = ""
    """The column of prompts."""
    input_column: str = ""
    """A column of text to add below each prompt, such as the passage that it is about."""
    system_column: str = ""
    """The column of system messages."""
    ignore_columns: tuple[str, ...] = ()
    """Columns to leave out, such as text that is not part of the prompt."""
    response_columns: tuple[str, ...] = ()
    """The columns of responses, or one column that holds a list of them."""
    chosen_column: str = ""
    """The column of better responses, in a table with no column for the winner."""
    rejected_column: str = ""
    """The column of worse responses."""
    winner_columns: tuple[str, ...] = ()
    """The column that says which of two responses won. Several are votes, and are averaged."""
    first_wins: tuple[str, ...] = ()
    """The winner codes that mean the first response is better."""
    second_wins: tuple[str, ...] = ()
    """The winner codes that mean the second response is better."""
    tie_codes: tuple[str, ...] = ()
    """The winner codes that mean a tie."""
    skip_codes: tuple[str, ...] = ()
    """The winner codes that mean "cannot tell"."""
    probability_column: str = ""
    """The column with the probability that the first of two responses is better."""
    score_columns: tuple[str, ...] = ()
    """A column of scores or ranks for each response. Rows of one response are grouped by prompt."""
    best_score: Literal["highest", "lowest"] | None = None
    """Which score or rank is the best."""
    rater_column: str = ""
    """The column that says who gave the label. Different raters' scores are never compared."""
    merge_votes: bool = False
    """Average the rows that label the same responses to the same prompt into one soft label."""
    encoding: str = ""
    """The encoding of a text file, such as cp1251, where the detected one is wrong."""
    split: str = ""
    """The split to read from a source that has no :SPLIT suffix. The default is train."""
    data_dir: str = ""
    """The subdirectory of a hub data set or a directory to read, such as harmless-base."""

    @property
    def names_responses(self) -> bool:
        return bool(self.response_columns or self.chosen_column)

    def __post_init__(self) -> None:
        labels = self.winner_columns, self.probability_column, self.score_columns
        codes = self.first_wins + self.second_wins + self.tie_codes + self.skip_codes
        violations = {
            "--chosen-column and --rejected-column go together": (
                bool(self.chosen_column) != bool(self.rejected_column)
            ),
            "give --chosen-column or --response-columns, not both": (
                self.chosen_column and self.response_columns
            ),
            "give only one of --winner-columns, --probability-column and --score-columns": (
                sum(map(bool, labels)) > 1
            ),
            "a column of labels needs --response-columns": any(labels)
            and not self.response_columns,
            "--winner-columns needs --first-wins and --second-wins: codes are never guessed": (
                self.winner_columns and not (self.first_wins and self.second_wins)
            ),
            "winner codes need --winner-columns": codes and not self.winner_columns,
            "--score-columns needs --best-score highest or lowest: it is never guessed": (
                self.score_columns and not self.best_score
            ),
            "--rater-column needs --response-columns or --chosen-column": (
                self.rater_column and not self.names_responses
            ),
            "--best-score needs --score-columns": self.best_score and not self.score_columns,
        }
        for message, is_violated in violations.items():
            if is_violated:
                raise InputError(message)
