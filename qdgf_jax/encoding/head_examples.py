"""Windows and their labels as the two streams that a model with heads is fed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdgf_jax.data.rows import Rows
from qdgf_jax.encoding.feed import Examples
from qdgf_jax.encoding.heads import Head
from qdgf_jax.encoding.windows import Window


class Sentence(NamedTuple):
    """An entry per token."""

    tokens: Any
    positions: Any
    types: Any
    tags: Any  # [tokens, heads of words]: the tag's column plus one at a word's first token, else 0


class Answers(NamedTuple):
    """One entry for the whole window."""

    is_cut: Any  # whether its words continue an earlier window's
    groups: Any  # [1, heads]: which of a task's heads answers
    known: Any  # [1, heads of the whole text]: whether there is a label
    targets: Any  # [1, the widths of those heads side by side]


def head_examples(heads: Sequence[Head], windows: Sequence[Window], rows: Rows, *, labelled: bool) -> Examples:
    """An example per window. Labels of the whole text go with a row's first."""
    groups = np.array([head.group_indices(head.group_names(rows)) for head in heads], np.int32).T
    taught = heads if labelled else ()
    word_heads, text_heads = [x for x in taught if x.labels_words], [x for x in taught if not x.labels_words]

    def sentence(window: Window) -> Sentence:
        tags = np.zeros((len(window.tokens), len(word_heads)), np.int32)
        for column, head in enumerate(word_heads):
            if label := rows.labels[head.task][window.row]:
                own = label[window.first_word : window.first_word + len(window.word_places)]  # type: ignore[index]
                tags[window.word_places, column] = [head.columns[tag] + 1 for tag in own]
        return Sentence(window.tokens, np.arange(len(tags), dtype=np.int32), window.types, tags)

    def answers(window: Window) -> Answers:
        found = [None if window.first_word else head.target(rows.labels[head.task][window.row]) for head in text_heads]
        targets = [np.zeros(head.width) if x is None else x for head, x in zip(text_heads, found, strict=True)]
        return Answers(
            is_cut=np.array([window.first_word > 0]),
            groups=groups[window.row][None],
            known=np.array([[x is not None for x in found]], bool),
            targets=np.concatenate([[], *targets], dtype=np.float32)[None],
        )

    return Examples(
        lengths=np.array([(len(window.tokens), 1) for window in windows], np.int32),
        rows=np.array([window.row for window in windows]),
        get=lambda index, _: (sentence(windows[index]), answers(windows[index])),
    )
