"""Words, BIO tags and character spans, and the ways between them."""

import bisect
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

OUTSIDE = "O"
_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana and Han


class Span(NamedTuple):
    start: int
    end: int  # exclusive
    label: str


@cache
def _character_kind(character: str) -> str:
    if character.isspace():
        return "space"
    return "alone" if unicodedata.category(character)[0] in "PS" or _UNSPACED.match(character) else "letter"


def split_words(text: str) -> tuple[str, ...]:
    """Words fine enough for character spans: punctuation, and each sign of a script without spaces, stands alone."""
    words: list[str] = []
    for kind, run in groupby(text, _character_kind):
        word = "".join(run)
        if kind != "space":
            words.extend(word if kind == "alone" else [word])
    return tuple(words)


def _word_bounds(text: str, words: Sequence[str]) -> tuple[list[int], list[int]]:
    starts, ends = [], [0]
    for word in words:
        starts.append(text.index(word, ends[-1]))
        ends.append(starts[-1] + len(word))
    return starts, ends[1:]


def tag_label(tag: str) -> str | None:
    """`PER` for `B-PER`, the empty string for a bare `B`, and None for what is no span tag."""
    found = _TAG.fullmatch(tag)
    return (found[2] or "") if found else None


def _tag(prefix: str, label: str) -> str:
    return f"{prefix}-{label}" if label else prefix


def bio_options(labels: Iterable[str]) -> tuple[str, ...]:
    """O, then B- and I- for each kind of span. `labels` may be kinds or tags."""
    kinds = dict.fromkeys(label if (kind := tag_label(label)) is None else kind for label in labels if label != OUTSIDE)
    return (OUTSIDE, *(_tag(prefix, kind) for kind in kinds for prefix in "BI"))


def to_bio(tags: Iterable[str]) -> tuple[str, ...]:
    """The same spans with B- on each first word, from BIO, IOB1, BIOES or BILOU tags."""
    result, open_label = [], None
    for tag in tags:
        label = tag_label(tag)
        if label is None and tag != OUTSIDE:
            raise ValueError(f'holds {tag!r}, which is no BIO tag. For one label a word, set `type = "tags"`.')
        continues = tag[0] in "IEL" and label == open_label
        result.append(OUTSIDE if label is None else _tag("I" if continues else "B", label))
        open_label = label if tag[0] in "BI" else None
    return tuple(result)


def tags_to_spans(text: str, words: Sequence[str], tags: Sequence[str]) -> list[Span]:
    spans: list[Span] = []
    for start, end, tag in zip(*_word_bounds(text, words), to_bio(tags), strict=True):
        if tag[0] == "B":
            spans.append(Span(start, end, tag_label(tag) or ""))
        elif tag[0] == "I":
            spans[-1] = spans[-1]._replace(end=end)
    return spans


def spans_to_tags(text: str, words: Sequence[str], spans: Iterable[Span]) -> tuple[str, ...]:
    """A span covers every word that it touches. Of spans that share a word, the longest is kept."""
    starts, ends = _word_bounds(text, words)
    tags = [OUTSIDE] * len(words)
    for span in sorted(spans, key=lambda span: (span.start - span.end, span.start)):
        if not 0 <= span.start < span.end <= len(text):
            raise ValueError(f"has the span {span.start} to {span.end}, outside a text of {len(text)} characters.")
        first, last = bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end)
        if set(tags[first:last]) == {OUTSIDE}:
            tags[first:last] = [_tag("B", span.label)] + [_tag("I", span.label)] * (last - first - 1)
    return tuple(tags)
