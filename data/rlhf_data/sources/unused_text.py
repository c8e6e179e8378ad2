"""Rejecting a source that has an unused column which may be a part of the prompt."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

from rlhf_data.errors import InputError
from rlhf_data.sources.cells import truncate_repr
from rlhf_data.sources.rows import Row, normalize_name
from rlhf_data.sources.schemas.schema import TextPolicy

RESPONSE_WORD = re.compile(
    "chosen|rejected|response|completion|output|generation|generated|prediction|original|raw|full"
    "|label(l?ing)?|judge|preference|critique|rationale|feedback|audit"
)
"""A column with such a word in its name is about the responses, or is a copy of other columns."""
PROMPT_NAME = re.compile(
    r"(.*[_.])?(prompt|question|instruction|problem|query|input|context|passage|document|article"
    r"|background|history|dialog(ue)?|conversation|message|persona|scenario|schema|source_text)s?"
)
METADATA_WORD = re.compile(
    "id|uuid|idx|index|hash|key|url|source|origin|dataset|category|categories|topic|domain|tag"
    "|type|split|subset|lang|language|meta|metadata|info|model|generator|date|time|timestamp"
    "|created|updated|license|author|rater|annotator|annotation|labell?er|worker|reviewer|status"
    "|note|comment|remark|reason|reasoning|why|explanation|justification|moderation"
    "|answer|solution|reference|gold|truth|target|test|score|rating|reward"
)
UNSPACED_SENTENCE = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{6}")
"""Thai, Japanese or Chinese text, which has no spaces between words."""
MIN_PROSE_WORDS = 3
MIN_COPY_ROWS = 20
"""A column that repeats used text in this many rows is taken to be a copy in all of them."""


class UnusedTextChecker:
    """Checks the unused columns of one source's rows, except the normalized `exempt_names`."""

    def __init__(self, exempt_names: Iterable[str]) -> None:
        self.exempt_names = set(exempt_names)
        self.copy_counts: Counter[str] = Counter()

    def check_row(self, row: Row, policy: TextPolicy) -> None:
        """Raise `InputError` if the parsed `row` has unused text that `policy` does not allow."""
        if row.cells.keys() <= row.accessed.keys():
            return
        for name, value in self._iter_unused_cells(row):
            if not (texts := _find_prompt_texts(name, value, policy)):
                continue
            if not _is_copy(name, texts, row):
                raise InputError(
                    f"the column {truncate_repr(name)} may be the prompt or a part of it. Use it "
                    "with --prompt-column, --input-column or --system-column, or leave it out "
                    "with --ignore-columns"
                )
            self.copy_counts[name] += 1
            if self.copy_counts[name] == MIN_COPY_ROWS:
                self.exempt_names.add(name)

    def _iter_unused_cells(self, row: Row) -> Iterator[tuple[str, Any]]:
        for name, value in row.cells.items():
            if name in row.accessed or name in self.exempt_names:
                continue
            if not (isinstance(value, list | dict) and row.is_accessed(name)):
                yield name, value
            elif isinstance(value, dict):
                for key, member in value.items():
                    member_name = f"{name}.{normalize_name(key)}"
                    if not (member_name in self.exempt_names or row.is_accessed(member_name)):
                        yield member_name, member


def _find_prompt_texts(name: str, value: Any, policy: TextPolicy) -> list[str]:
    if (name_class := _classify_name(name)) == "metadata":
        return []
    if isinstance(value, str) and (name_class == "prompt" or policy == "any_text"):
        return [value] if any(map(str.isalpha, value)) else []
    return [] if policy == "prompt_names" else list(filter(_is_prose, _iter_strings(value)))


@lru_cache(maxsize=4096)
def _classify_name(name: str) -> Literal["prompt", "metadata", "unknown"]:
    words = re.findall(r"[^\W\d_]+", name.rpartition(".")[2])
    words += [word.removesuffix("s") for word in words]
    if any(map(RESPONSE_WORD.fullmatch, words)):
        return "metadata"
    if PROMPT_NAME.fullmatch(name):
        return "prompt"
    return "metadata" if any(map(METADATA_WORD.fullmatch, words)) else "unknown"


def _is_prose(text: str) -> bool:
    """Return whether `text` has several words or ends a sentence, unlike an id or a class name."""
    word_count = sum(any(map(str.isalpha, word)) for word in text.split(maxsplit=20))
    ends_sentence = word_count > 0 and text.rstrip().endswith((".", "?", "!"))
    return word_count >= MIN_PROSE_WORDS or ends_sentence or bool(UNSPACED_SENTENCE.search(text))


def _is_copy(name: str, texts: list[str], row: Row) -> bool:
    """Return whether `texts` only repeat used cells. Alpaca's `text` wraps them in a template."""
    texts = list(map(_remove_whitespace, texts))
    used_texts = list(map(_remove_whitespace, _iter_strings(row.accessed)))
    if name == "text" and len(texts) == 1 and all(text in texts[0] for text in used_texts):
        return True
    used_text = "".join(used_texts)
    return all(text in used_text for text in texts)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iter_strings(item)


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())
