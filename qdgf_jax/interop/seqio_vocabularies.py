"""A model's vocabulary, and that of the shared layout's answers, as SeqIO's classes."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qdgf_jax.encoding.layout import Layout, Question
from qdgf_jax.encoding.tokenizer import END, SentencePiece, load_tokenizer
from qdgf_jax.errors import UserError
from qdgf_jax.interop.asking import main_questions
from qdgf_jax.interop.stack import seqio, tf
from qdgf_jax.models.source import ModelSource


class ModelVocabulary(seqio.SentencePieceVocabulary):
    """It finds its file on first use, so that registering tasks downloads nothing."""

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source.name)
        self._source = source

    def _model_context(self) -> Any:
        if not self._model:
            tokenizer = load_tokenizer(self._source.file, self._source.name)
            if not isinstance(tokenizer, SentencePiece):
                raise UserError(f"SeqIO needs a spiece.model, and {self._source.name} has none. Copy one into it.")
            self._sentencepiece_model_file = str(tokenizer.path)
            # T5's sentinels follow its pieces, and mT5's are among them.
            self._extra_ids = sum(not tokenizer.decode([token]) for token in tokenizer.sentinels())
        return super()._model_context()

    def __eq__(self, other: object) -> bool:
        """Sentinels aside, which a vocabulary may or may not have added after its pieces."""
        if not isinstance(other, seqio.SentencePieceVocabulary):
            return False
        shared = list(range(min(self.vocab_size, other.vocab_size)))
        return other is self or self.tokenizer.id_to_piece(shared) == other.tokenizer.id_to_piece(shared)


def label_of(question: Question, tokens: Sequence[int], layout: Layout) -> str | None:
    """The label that an answer's tokens stand for; None if they are no option."""
    said = list(tokens[: tokens.index(END)] if END in tokens else tokens)
    if question.open:
        return layout.tokenizer.decode(said)
    return next((label for label, option in question.options.items() if option == (*said, END)), None)


class AnswersVocabulary(seqio.PassThroughVocabulary):
    """Decodes the main tasks' answers, which stand side by side and are equally wide, to JSON: a label by task."""

    def __init__(self, layout: Callable[[], Layout]) -> None:
        super().__init__(size=np.iinfo(np.int32).max)
        self._layout = layout

    def decode(self, ids: Sequence[int]) -> str:
        layout = self._layout()
        questions = main_questions(layout)
        answers = zip(questions, np.reshape(ids, (len(questions), -1)).tolist(), strict=True)
        return json.dumps({q.task.name: label_of(q, tokens, layout) for q, tokens in answers}, ensure_ascii=False)

    def decode_tf(self, ids: Any) -> Any:
        return tf.numpy_function(self.decode, [ids], tf.string, stateful=False)
