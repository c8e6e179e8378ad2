"""Size limits of a source. Each is far above real data."""

MAX_RECORD_CHARACTERS = 16_000_000
"""In one JSON record, one line of a sheet, or the text of one record of any other format."""

MAX_RESPONSES = 256
"""For one prompt. A ranking of K responses has K-choose-2 comparisons."""

MAX_NESTING_DEPTH = 100
"""Levels of lists and objects in one JSON record."""

SAMPLE_ROW_COUNT = 100
"""The number of leading rows from which a source's schema and split are inferred."""

RECORD_SIZE_ERROR = f"a record is over the limit of {MAX_RECORD_CHARACTERS:,} characters"
RESPONSE_COUNT_ERROR = f"a prompt is over the limit of {MAX_RESPONSES} responses"
NESTING_DEPTH_ERROR = f"a record is over the limit of {MAX_NESTING_DEPTH} levels of nesting"
