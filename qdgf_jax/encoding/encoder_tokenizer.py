"""An encoder's tokenizer, with the special tokens that it puts around and between texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from qdgf_jax.encoding.tokenizer import END, UNKNOWN, SentencePiece, Tokenizer, TokenizerJson, load_tokenizer
from qdgf_jax.errors import ModelUnavailable


@dataclass(frozen=True)
class EncoderTokenizer:
    """Fields read: `opening`, a field, `between`, a field, `closing`."""

    plain: Tokenizer
    opening: tuple[int, ...]
    between: tuple[int, ...]
    closing: tuple[int, ...]
    unknown: int

    def frame_length(self, fields: int) -> int:
        return len(self.opening) + (fields - 1) * len(self.between) + len(self.closing)

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Each word as it reads after a space. One that the tokenizer erases is unknown, so that it has a state."""
        space = "" if isinstance(self.plain, SentencePiece) else " "
        return [tokens or [self.unknown] for tokens in self.plain.encode([space + word for word in words])]


class _BertTokenizer(TokenizerJson):
    def framed(self) -> EncoderTokenizer:
        pair = self._tokenizer.encode("a", "a")
        parts: list[list[int]] = [[], [], []]
        texts_seen = 0
        for token, text in zip(pair.ids, pair.sequence_ids, strict=True):
            if text is None:
                parts[texts_seen].append(token)
            else:
                texts_seen = text + 1
        opening, between, closing = map(tuple, parts)
        unknown = next((x for x in map(self._tokenizer.token_to_id, ("[UNK]", "<unk>")) if x is not None), None)
        if not (opening and between and closing) or unknown is None:
            raise ValueError("it lacks a start, separator or unknown token")
        return EncoderTokenizer(self, opening, between, closing, unknown)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode([int(token) for token in tokens], skip_special_tokens=False)


def load_bert_tokenizer(file: Callable[[str], Path | None], model: str) -> EncoderTokenizer:
    """`file` finds one of the model's files by name."""
    if not (path := file("tokenizer.json")):
        raise ModelUnavailable(
            f"The model {model} has no tokenizer.json. Load its tokenizer with Transformers, which writes one when "
            "it saves, and keep it in a folder with the model."
        )
    try:
        return _BertTokenizer(path).framed()
    except Exception as error:  # tokenizers raises nothing narrower
        raise ModelUnavailable(f"The tokenizer of {model} is damaged: {error}") from error


def load_t5_tokenizer(file: Callable[[str], Path | None], model: str) -> EncoderTokenizer:
    return EncoderTokenizer(load_tokenizer(file, model), (), (END,), (END,), UNKNOWN)
