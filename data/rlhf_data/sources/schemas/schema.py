"""The definition of a schema."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from rlhf_data.records import Record
from rlhf_data.sources.rows import Row
from rlhf_data.sources.schemas.labels import Rating

type ParsedRow = Record | Rating

type TextPolicy = Literal["prompt_names", "prose", "any_text"]
"""Which unused columns may be part of the prompt, and so stop the read.

- `prompt_names`: those with a name such as `passage`. For schemas that define the whole prompt.
- `prose`: also those that hold sentences, unless their name denotes metadata.
- `any_text`: also those that hold single words. For rows whose prompt is inferred.
"""


@dataclass(frozen=True)
class DatasetSchema:
    """A set of columns, and the function that parses a row which has them."""

    name: str
    columns: tuple[str, ...]
    """The normalized names of the required columns, starting with the prompt's if it has one."""
    parse: Callable[[Row], ParsedRow]
    text_policy: TextPolicy = "prompt_names"
    excluded_names: str = ""
    """A pattern for other columns that rule this schema out, since it would ignore labels."""
    row_predicate: Callable[[Row], bool] | None = None
    """If given, one of the source's first rows must satisfy it."""
    infers_prompt: bool = False
    """Whether responses with no prompt are whole texts, whose common prefix is the prompt."""
    has_unpaired_labels: bool = False
    """Whether `parse` reads an optional true-or-false label of the response."""

    def get_missing_columns(self, names: Collection[str]) -> list[str]:
        """Return the required columns that are not in `names`. The name `a` satisfies `a.b`."""
        return [
            column
            for column in self.columns
            if column not in names and column.partition(".")[0] not in names
        ]

    def matches_names(self, names: Collection[str]) -> bool:
        """Return whether the normalized `names` have every required column and no excluded one."""
        if self.get_missing_columns(names):
            return False
        other_names = (name for name in names if name not in self.columns)
        pattern = self.excluded_names
        return not (pattern and any(re.search(pattern, name) for name in other_names))

    def matches_sample(self, sample: Iterable[Row]) -> bool:
        """Return whether a row of `sample` satisfies `row_predicate`, or True if that is None."""
        return self.row_predicate is None or any(map(self.row_predicate, sample))
