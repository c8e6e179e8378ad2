"""Reading users' data as records.

`resolve` turns a source into rows, using `formats` for files. `row_parser` selects one of the
`schemas` and parses each row into a record. `report` accounts for every row and every column.
"""

from rlhf_data.sources.columns import Columns
from rlhf_data.sources.reader import PromptRow, read, read_prompts, read_rows, read_with_locations
from rlhf_data.sources.report import Ledger, RowLocation, escape_unprintable
from rlhf_data.sources.resolve import Source, check_output_path, find_clip_store

__all__ = [
    "Columns",
    "Ledger",
    "PromptRow",
    "RowLocation",
    "Source",
    "check_output_path",
    "escape_unprintable",
    "find_clip_store",
    "read",
    "read_prompts",
    "read_rows",
    "read_with_locations",
]
