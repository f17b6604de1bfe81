"""Text to T5's token ids and back."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from qdgf_jax.errors import ModelUnavailable

# The same in every T5 and mT5 vocabulary. The decoder starts from the padding token.
START, END, UNKNOWN = 0, 1, 2

_TOKENIZED_AT_ONCE = 4096
TOKENIZER_FILES = ("spiece.model", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


class Tokenizer(Protocol):
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Ids without an end token."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def sentinels(self) -> list[int]:
        """The ids of `<extra_id_0>`, `<extra_id_1>` and so on."""


def _look_up_sentinels(find: Callable[[str], int | None]) -> list[int]:
    found: list[int] = []
    while token := find(f"▁<extra_id_{len(found)}>") or find(f"<extra_id_{len(found)}>"):
        found.append(token)
    return found


class SentencePiece:
    def __init__(self, model: Path, extra_ids: int = 100) -> None:
        from sentencepiece import SentencePieceProcessor

        self.path = model
        self._processor = SentencePieceProcessor(model_file=str(model))
        self._extra_ids = extra_ids

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._processor.encode(list(texts))

    def decode(self, tokens: Sequence[int]) -> str:
        # The output matrix is padded past the last piece.
        return self._processor.decode([int(token) for token in tokens if token < len(self._processor)])

    def sentinels(self) -> list[int]:
        """mT5 has them among its pieces; T5 counts them down from the end of `extra_ids` more."""

        def find(piece: str) -> int | None:
            token = self._processor.piece_to_id(piece)
            return None if token == self._processor.unk_id() else token

        pieces = len(self._processor)
        return _look_up_sentinels(find) or list(reversed(range(pieces, pieces + self._extra_ids)))


class TokenizerJson:
    """For folders saved by Transformers 5, which keeps no SentencePiece model."""

    def __init__(self, path: Path) -> None:
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [found.ids for found in self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode([int(token) for token in tokens])

    def sentinels(self) -> list[int]:
        return _look_up_sentinels(self._tokenizer.token_to_id)


def load_tokenizer(file: Callable[[str], Path | None], model: str) -> Tokenizer:
    """`file` finds one of the model's files by name."""
    pieces, settings = file("spiece.model"), file("tokenizer_config.json")
    described = None if pieces else file("tokenizer.json")
    try:
        if pieces:
            return SentencePiece(pieces, json.loads(settings.read_bytes()).get("extra_ids", 100) if settings else 100)
        if described:
            return TokenizerJson(described)
    except Exception as error:  # tokenizers raises nothing narrower
        raise ModelUnavailable(f"The tokenizer of {model} is damaged: {error}") from error
    raise ModelUnavailable(f"The model {model} has neither spiece.model nor tokenizer.json.")


def tokenize_fields(tokenizer: Tokenizer, texts: Sequence[tuple[str, ...]]) -> Iterator[list[list[int]]]:
    """Each row's fields, uncut. Joined, they read "title. instructions", as in the paper."""
    for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
        rows = [[field.strip() for field in row if field.strip()] for row in texts[start : start + _TOKENIZED_AT_ONCE]]
        closed = [
            field if place == len(row) or field[-1] in ".!?" else f"{field}."
            for row in rows
            for place, field in enumerate(row, 1)
        ]
        encoded = iter(tokenizer.encode(closed))
        yield from ([next(encoded) for _ in row] for row in rows)


def cut_fields(fields: Sequence[Sequence[int]], room: int) -> list[Sequence[int]]:
    """Cuts the longest fields first until all fit in `room` tokens, so that a long field never hides a short one."""
    kept = [0] * len(fields)
    for done, index in enumerate(sorted(range(len(fields)), key=lambda i: len(fields[i]))):
        kept[index] = min(len(fields[index]), room // (len(fields) - done))
        room -= kept[index]
    return [field[:length] for field, length in zip(fields, kept, strict=True)]
