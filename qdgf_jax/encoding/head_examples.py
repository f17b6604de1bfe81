"""Windows and their labels as the two streams that a model with heads is fed."""

from collections.abc import Sequence
from itertools import accumulate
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
    tags: Any  # [tokens, heads]: the tag's column plus one at a word's first token, else 0


class Answers(NamedTuple):
    """One entry for the whole window."""

    is_cut: Any  # whether its words continue an earlier window's
    groups: Any  # [1, heads]: which of a task's heads answers
    known: Any  # [1, heads]: whether there is a label for the whole text
    targets: Any  # [1, the heads' widths side by side]


def target_starts(heads: Sequence[Head]) -> list[int]:
    """Where each head's part of `Answers.targets` starts, and where the last one ends."""
    return [0, *accumulate(head.width for head in heads)]


def head_examples(heads: Sequence[Head], windows: Sequence[Window], rows: Rows) -> Examples:
    """An example per window. Labels of the whole text go with a row's first. `rows` may lack labels."""
    groups = np.array([head.group_indices(head.group_names(rows)) for head in heads], np.int32).T
    starts = target_starts(heads)
    labelled = [(index, head) for index, head in enumerate(heads) if head.task in rows.labels]

    def example(number: int, epoch: int) -> tuple[Sentence, Answers]:
        window = windows[number]
        tags = np.zeros((len(window.tokens), len(heads)), np.int32)
        known, targets = np.zeros((1, len(heads)), bool), np.zeros((1, starts[-1]), np.float32)
        for index, head in labelled:
            label: Any = rows.labels[head.task][window.row]
            if label is None:
                continue
            if head.labels_words:
                own = label[window.first_word : window.first_word + len(window.word_places)]
                tags[window.word_places, index] = [head.columns[tag] + 1 for tag in own]
            elif not window.first_word and (target := head.target(label)) is not None:
                known[0, index], targets[0, starts[index] : starts[index + 1]] = True, target
        return (
            Sentence(window.tokens, np.arange(len(tags), dtype=np.int32), window.types, tags),
            Answers(np.array([window.first_word > 0]), groups[window.row][None], known, targets),
        )

    lengths = np.array([(len(window.tokens), 1) for window in windows], np.int32)
    return Examples(lengths, np.array([window.row for window in windows]), example)
