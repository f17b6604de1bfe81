"""The errors that a model is surest of. They are often wrong gold labels, or a class that needs a better definition."""

from typing import Any

import numpy as np

from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import Task
from qdgf_jax.evaluation.record import Record
from qdgf_jax.evaluation.tally import gold_labels, tally_task

MOST_MISTAKES = 10
EXCERPT_LENGTH = 200


class Mistake(Record):
    id: str | None
    language: str
    text: str
    gold: str
    predicted: str
    probability: float | None  # of the wrong class; for several labels, of the surest wrong decision


def worst_mistakes(task: Task, rows: Rows, prediction: Prediction) -> list[Mistake]:
    """Ranked by probability; without one, by the distance to gold or the number of wrong words."""
    tally = tally_task(task, rows, prediction)
    if not tally["rows"].any():
        return []
    size = (tally["distance"] if "distance" in tally.counts else tally["answers"] - tally["correct"])[:, 0]
    wrong = [row for row in np.flatnonzero(size > 0).tolist() if prediction.labels[row] is not None]
    gold = gold_labels(task, rows)
    sureness = {row: _sureness(task, gold[row], prediction, row) for row in wrong}
    wrong.sort(key=lambda row: (-(sureness[row] or 0), -size[row]))
    mistakes = []
    for row in wrong[:MOST_MISTAKES]:
        given, words = prediction.labels[row], rows.words[row] if rows.words else None
        mistake = Mistake(
            id=rows.ids[row],
            language=rows.languages[row],
            text=_excerpt(" / ".join(field for field in rows.texts[row] if field)),
            gold=_excerpt(_describe(task, gold[row], given, words)),
            predicted=_excerpt(_describe(task, given, gold[row], words)),
            probability=sureness[row],
        )
        mistakes.append(mistake)
    return mistakes


def _sureness(task: Task, gold: Any, prediction: Prediction, row: int) -> float | None:
    if prediction.probabilities is None or task.type not in ("class", "multilabel"):
        return None
    given: Any = prediction.labels[row]
    disputed = {given} if task.type == "class" else set(gold) ^ set(given)
    chosen = {given} if task.type == "class" else given
    claims = [
        float(probability if option.label in chosen else 1 - probability)
        for option, probability in zip(task.options, prediction.probabilities[row], strict=True)
        if option.label in disputed and np.isfinite(probability)
    ]
    return max(claims, default=None)


def _describe(task: Task, label: Any, other: Any, words: tuple[str, ...] | None) -> str:
    if task.type == "regression":
        return f"{label:.5g}"
    if task.type == "multilabel":
        return ", ".join(label) or "(none)"
    if task.type == "distribution":
        return ", ".join(f"{option} {share:.2f}" for option, share in zip(task.labels, label, strict=True))
    if task.labels_words:  # only the words on which the two differ
        tagged = zip(words or range(1, len(label) + 1), label, other, strict=True)
        return " ".join(f"{word}/{tag}" for word, tag, other_tag in tagged if tag != other_tag)
    return label


def _excerpt(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= EXCERPT_LENGTH else text[: EXCERPT_LENGTH - 1] + "…"
