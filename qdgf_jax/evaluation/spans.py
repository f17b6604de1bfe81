"""Spans in a sequence of tags, delimited as conlleval delimits them."""

from collections.abc import Sequence

Span = tuple[int, int, str]  # first word, one past the last word, kind


def spans_of(tags: Sequence[str | None]) -> set[Span]:
    """Reads BIO or BIOES tags. An `I-` that continues nothing opens a span, and a missing tag is `O`."""
    spans: set[Span] = set()
    start, open_kind = 0, None
    for position, tag in enumerate([*tags, "O"]):
        prefix, _, kind = (tag or "O").partition("-")
        if open_kind is not None and (prefix not in ("I", "E") or kind != open_kind):
            spans.add((start, position, open_kind))
            open_kind = None
        if open_kind is None and prefix != "O":
            start, open_kind = position, kind
        if prefix in ("E", "S"):
            spans.add((start, position + 1, kind))
            open_kind = None
    return spans
