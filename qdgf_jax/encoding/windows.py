"""From a row's text to what an encoder reads: one window, or several where every word needs a tag."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Spec
from qdgf_jax.encoding.encoder_tokenizer import EncoderTokenizer
from qdgf_jax.encoding.tokenizer import cut_fields
from qdgf_jax.errors import UserError

_TOKENIZED_AT_ONCE = 1024
_CONTEXT_SHARE = 8  # beside its own words, a window holds up to this fraction of its tokens from each neighbour
_NO_WORDS = np.zeros(0, np.int32)


class Window(NamedTuple):
    row: int
    tokens: np.ndarray
    types: np.ndarray
    first_word: int = 0  # above 0 in all but a row's first window
    word_places: np.ndarray = _NO_WORDS  # the first token of each word that this window tags


@dataclass(frozen=True)
class Reader:
    spec: Spec
    tokenizer: EncoderTokenizer
    max_length: int
    types: int = 1  # how many segment ids the encoder has

    def __post_init__(self) -> None:
        fields = max(len(data.text) for data in self.spec.sources.values())
        if (least := self.tokenizer.frame_length(fields) + fields) > self.max_length:
            raise UserError(f"{fields} text fields and their separators need a --max-length of at least {least}.")

    def words(self, rows: Rows) -> list[tuple[str, ...]]:
        """The words of each row that a task tags, and none for any other row."""
        tagged = {name for name in self.spec.sources if any(task.labels_words for task in self.spec.tasks_of(name))}
        pairs = zip(rows.words or [()] * len(rows), rows.datasets or itertools.repeat(None), strict=False)
        return [words if words and dataset in tagged else () for words, dataset in pairs]

    def pieces(self, rows: Rows) -> Iterator[tuple[list[list[int]], bool]]:
        """Per row, uncut: the tokens of each word and True, or those of each field and False."""
        every = zip(rows.texts, self.words(rows), strict=True)
        while chunk := list(itertools.islice(every, _TOKENIZED_AT_ONCE)):
            distinct = list({word for _, words in chunk for word in words})
            by_word = dict(zip(distinct, self.tokenizer.encode_words(distinct), strict=True))
            texts = [field.strip() for fields, words in chunk if not words for field in fields]
            encoded = iter(self.tokenizer.plain.encode(texts))
            for fields, words in chunk:
                yield ([by_word[word] for word in words], True) if words else ([next(encoded) for _ in fields], False)

    def windows(self, rows: Rows) -> list[Window]:
        """In the order of rows, and of words in a row."""
        return [
            window
            for row, (pieces, are_words) in enumerate(self.pieces(rows))
            for window in (self._over_words(row, pieces) if are_words else [self._over_fields(row, pieces)])
        ]

    def _over_fields(self, row: int, fields: Sequence[Sequence[int]]) -> Window:
        """A blank field keeps its separator. Types alternate, so the second of three fields has type 1."""
        frame = self.tokenizer
        tokens, types = [*frame.opening], [0] * len(frame.opening)
        for index, field in enumerate(cut_fields(fields, self.max_length - frame.frame_length(len(fields)))):
            tokens += [*field, *(frame.between if index + 1 < len(fields) else frame.closing)]
            types += [index % min(self.types, 2)] * (len(tokens) - len(types))
        return Window(row, np.array(tokens, np.int32), np.array(types, np.int8))

    def _over_words(self, row: int, words: Sequence[Sequence[int]]) -> Iterator[Window]:
        room = self.max_length - self.tokenizer.frame_length(1)
        context = room // _CONTEXT_SHARE if sum(map(len, words)) > room else 0
        words = [word[: room - 2 * context] for word in words]
        tokens = [token for word in words for token in word]
        starts = np.cumsum([0, *map(len, words)])
        first = 0
        while first < len(words):
            left = max(0, starts[first] - context)
            right = min(len(tokens), left + room)
            own_end = right if right == len(tokens) else right - context
            stop = int(np.searchsorted(starts, own_end, side="right")) - 1
            places = starts[first:stop] - left + len(self.tokenizer.opening)
            yield self._over_fields(row, [tokens[left:right]])._replace(first_word=first, word_places=places)
            first = stop
