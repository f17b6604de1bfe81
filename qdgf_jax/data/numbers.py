"""Numbers written with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Iterable

_PATTERNS = {
    mark: re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")
    for mark, group in (".,", ",.")
}


def _readings(text: str) -> dict[str, float]:
    """The number under each decimal mark with which it is well formed."""
    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    readings = {
        mark: float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }
    return {mark: value for mark, value in readings.items() if math.isfinite(value)}


def is_number(text: str) -> bool:
    return bool(_readings(text))


def decimal_mark(column: Iterable[str], *, point_is_usual: bool = True) -> str | None:
    """The mark that a column's clear values (1,5 or 2.25) agree on, which settles its unclear ones (1,234)."""
    values = set(column)
    marks = {mark for text in values if len(readings := _readings(text)) == 1 for mark in readings}
    if not marks and point_is_usual and not any("," in text for text in values):
        return "."
    return marks.pop() if len(marks) == 1 else None


def parse_number(text: str, mark: str | None = None) -> float:
    readings = _readings(text)
    if mark in readings:
        return readings[mark]
    values = set(readings.values())
    if not values:
        raise ValueError("is not a number. Correct it, or list it in the task's `missing`.")
    if len(values) > 1:
        raise ValueError(f'could be {min(values):g} or {max(values):g}. Set the task\'s `decimal` to "." or ",".')
    return values.pop()
