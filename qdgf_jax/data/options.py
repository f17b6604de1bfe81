"""A task's options: finding them in the training labels, and matching labels to them."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from qdgf_jax.data.limits import MAX_OPTIONS
from qdgf_jax.data.names import quote
from qdgf_jax.data.rows import Label
from qdgf_jax.data.spec import Option, Task
from qdgf_jax.data.words import bio_options
from qdgf_jax.errors import UserError

_log = logging.getLogger(__name__)


def label_key(label: str) -> str:
    """Equal for spellings that a program, not a person, tells apart: 1 and 1.0, true and TRUE, é and e + accent."""
    label = unicodedata.normalize("NFC", label.strip().replace("\xa0", " "))
    if label.lower() in ("true", "false"):
        return label.lower()
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", label)


def natural_order(label: str) -> tuple[Any, ...]:
    """Numbers by value, then text, in which `size 2` comes before `size 10`."""
    if re.fullmatch(r"-?\d{1,15}(\.\d+)?", label):
        return 0, float(label), label
    parts = re.split(r"(\d{1,15})", label.casefold())
    return 1, [int(part) if i % 2 else part for i, part in enumerate(parts)], label


def named_labels(label: Any) -> Iterable[str]:
    """The options that one answer names."""
    return () if label is None else (label,) if isinstance(label, str) else label


def with_declared_options(task: Task) -> Task:
    """Spells out the options that the spec implies: one per column, or the BIO tags of its kinds of span."""
    if task.type == "spans" and task.options and task.labels != bio_options(task.labels):
        return _with_labels(task, bio_options(task.labels))
    return _with_labels(task, task.columns) if task.columns and not task.options else task


def _with_labels(task: Task, labels: Iterable[str], *, inferred: bool = False) -> Task:
    options = tuple(Option(label=label) for label in labels)
    return task.model_copy(update={"options": options, "options_inferred": inferred})


def distinct_labels(counts: Counter[str]) -> list[str]:
    """In natural order, and in the shortest of the spellings that mean the same."""
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (len(label), -counts[label], label)):
        spellings.setdefault(label_key(label), label)
    return sorted(spellings.values(), key=natural_order)


def infer_options(task: Task, labels: Iterable[Any]) -> Task:
    counts = Counter(name for label in labels for name in named_labels(label))
    if len(counts) > MAX_OPTIONS:
        raise UserError(
            f"The task {quote(task.name)} has {len(counts):,} different labels; the limit is {MAX_OPTIONS:,}. "
            'If they are numbers or free text, set its `type` to "regression" or "text".'
        )
    ordered = distinct_labels(counts)
    if task.type == "spans":
        ordered = list(bio_options(sorted(ordered, key=lambda tag: natural_order(tag[2:]))))
    return _with_labels(task, ordered, inferred=True)


def align(task: Task, labels: Sequence[Any]) -> list[Label | None]:
    """Parsed labels in the options' spelling and order. A label that is no option stays as it is."""
    if not task.has_options:
        return list(labels)
    position = {label: i for i, label in enumerate(task.labels)}
    by_key = {label_key(label): label for label in task.labels}

    @cache
    def spell(label: str) -> str:
        option = label if label in position else by_key.get(label_key(label), label)
        if option != label:
            _log.info("%s: the label %s is read as %s.", task.name, quote(label), quote(option))
        return option

    def aligned(label: Any) -> Label:
        if task.type == "class":
            return spell(label)
        if task.type == "multilabel":
            return tuple(sorted(set(map(spell, label)), key=lambda name: (position.get(name, len(position)), name)))
        if task.type == "distribution":
            shares = [0.0] * len(position)
            for name, share in label.items():
                shares[position[spell(name)]] += share
            return tuple(shares)
        return tuple(map(spell, label))

    return [None if label is None else aligned(label) for label in labels]
