"""Parsing a cell's value as text, a list, a number or a label code."""

import json
import math
import re
import reprlib
import unicodedata
from collections.abc import Mapping
from typing import Any, Self

from rlhf_data.errors import InputError
from rlhf_data.sources.report import SkipRowError

MISSING_NUMBERS = frozenset({"", "-", "n/a", "na", "#n/a", "nan", "none", "null"})
"""Spellings of a missing number. In a text column they are ordinary text."""


class NonTextCell(str):
    """A sheet cell whose string value is not the text that its author typed."""

    skip_reason: str

    def __new__(cls, value: str, skip_reason: str = "") -> Self:
        cell = super().__new__(cls, value)
        cell.skip_reason = skip_reason
        return cell


def parse_text(value: Any, description: str) -> str:
    """Return `value`, a string or an integer, as text. `description` names it in a skip reason."""
    if type(value) is not str:
        if value is None:
            raise SkipRowError(f"{description} is missing")
        if isinstance(value, NonTextCell):
            raise SkipRowError(f"{description} {value.skip_reason}")
        if type(value) is not int and not isinstance(value, str):
            raise SkipRowError(f"{description} is not text")
        value = str(value)
    if not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise SkipRowError(f"{description} has an unpaired Unicode surrogate")
    return value


def decode_json(value: Any) -> Any:
    """Return the list or object that the string `value` holds as JSON, or else `value`."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except ValueError, RecursionError:
            pass
    return value


def parse_list(value: Any, description: str) -> list[Any]:
    """Return `value`, a list or its JSON, as a list.

    `description` is the plural noun phrase that names the cell in a skip reason.
    """
    if value is None:
        raise SkipRowError(f"{description} are missing")
    if not isinstance(value := decode_json(value), list | tuple):
        raise SkipRowError(f"{description} are not a list")
    return list(value)


def parse_number(value: Any) -> float | None:
    """Return the number that `value` spells as 0.75, "0,75" or "75%", or None if it is missing."""
    if value is None:
        return None
    if type(value) is float and math.isfinite(value):
        return value
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    text = text.replace("\N{MINUS SIGN}", "-")
    if text in MISSING_NUMBERS:
        return None
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise InputError(
            f"{value!r} may have a decimal comma or a thousands separator: "
            f"write {text.replace(',', '.')} or {text.replace(',', '')}"
        )
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        if isinstance(value, NonTextCell):
            raise SkipRowError(f"a number {value.skip_reason}")
        raise InputError(f"{truncate_repr(value)} is not a number such as 1234.5, 0,75 or 75%")
    return number / 100 if text.endswith("%") else number


def normalize_code(value: Any) -> str:
    """Return the label code `value` in canonical form: " A" is "a", 1.0 is "1", and None is ""."""
    if value is None or value != value:
        return ""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", str(value).strip().casefold())


def parse_winner(value: Any, codes: Mapping[str, float | None]) -> float | None:
    """Return the probability that `codes` assigns to the winner code `value`, or None."""
    if (code := normalize_code(value)) and code not in codes:
        if isinstance(value, NonTextCell):
            raise SkipRowError(f"the winner {value.skip_reason}")
        raise InputError(
            f"the winner {truncate_repr(value)} is not one of the codes {list(codes)}. Name the "
            "columns with --response-columns and --winner-columns, and every code with "
            "--first-wins, --second-wins, --tie-codes or --skip-codes"
        )
    return codes.get(code)


def truncate_repr(value: Any) -> str:
    """Return a short `repr` of `value` for an error message."""
    return reprlib.Repr(maxlist=30, maxstring=60, maxlevel=2).repr(value)
