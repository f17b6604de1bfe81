"""What the side columns cover, and how they relate to the main labels. No model is involved."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Spec, Task, TaskType
from qdgf_jax.evaluation.record import Record
from qdgf_jax.evaluation.tally import gold_labels

FEWEST_ROWS = 20  # for a flag about a column's values
SMALLEST_SHARE = 0.01
NEARLY_ALL = 0.95
NUMBER_BINS = 10
SHUFFLES = 8

FlagKind = Literal["nearly empty", "constant", "identifier", "copy", "determines", "follows", "language"]


class Flag(Record):
    kind: FlagKind
    task: str | None = None  # the main task that a copy, "determines" or "follows" is about


class Association(Record):
    """Between a side column and a main task, on the rows that have both. `None` is undefined."""

    rows: int
    pearson: float | None = None
    cramers_v: float | None = None
    main_explained: float | None = None  # Theil's U of the main label given the side column, beyond chance
    side_explained: float | None = None  # the other way round


class SideColumn(Record):
    type: TaskType
    rows: int
    distinct: int
    languages: dict[str, int]  # rows with a value
    associations: dict[str, Association]  # by main task
    flags: list[Flag]


class Survey(Record):
    rows: int
    languages: dict[str, int]
    main_tasks: list[str]
    columns: dict[str, SideColumn]


@dataclass(frozen=True)
class Coded:
    categories: np.ndarray  # -1 where blank
    numbers: np.ndarray  # NaN where blank, or where the values have no order


def survey_questions(spec: Spec, train: Rows) -> Survey:
    mains = {task.name: code_labels(task, gold_labels(task, train)) for task in spec.main_tasks}
    sides = [task for task in spec.tasks.values() if task.role == "auxiliary"]
    return Survey(
        rows=len(train),
        languages=dict(Counter(train.languages).most_common()),
        main_tasks=list(mains),
        columns={task.name: _survey_column(task, train, mains) for task in sides},
    )


def _survey_column(task: Task, train: Rows, mains: dict[str, Coded]) -> SideColumn:
    labels = gold_labels(task, train)
    values = [label for label in labels if label is not None]
    side = code_labels(task, labels)
    associations = {name: _associate(side, main) for name, main in mains.items()}
    flags = _value_flags(task, values, len(train))
    if not any(flag.kind == "identifier" for flag in flags):
        flags += [flag for name, association in associations.items() if (flag := _relation_flag(name, association))]
        language = _associate(side, Coded(_categories(train.languages), np.full(len(train), np.nan)))
        if language.rows >= FEWEST_ROWS and (language.main_explained or 0) >= NEARLY_ALL:
            flags.append(Flag(kind="language"))
    covered = Counter(language for language, label in zip(train.languages, labels, strict=True) if label is not None)
    return SideColumn(
        type=task.type,
        rows=len(values),
        distinct=len(set(values)),
        languages=dict(covered),
        associations=associations,
        flags=flags,
    )


def _value_flags(task: Task, values: Sequence[Any], row_count: int) -> list[Flag]:
    distinct = len(set(values))
    flags = []
    if len(values) < max(SMALLEST_SHARE * row_count, min(FEWEST_ROWS, row_count / 2)):
        flags.append(Flag(kind="nearly empty"))
    if distinct == 1 and len(values) > 1:
        flags.append(Flag(kind="constant"))
    if len(values) >= FEWEST_ROWS and distinct >= NEARLY_ALL * len(values):
        # Measurements are all different too, so a number counts only if it runs like a row number.
        counter = (
            task.type == "regression" and all(value % 1 == 0 for value in values) and np.ptp(values) < 3 * row_count
        )
        if counter or task.type in ("class", "text"):
            flags.append(Flag(kind="identifier"))
    return flags


def _relation_flag(main: str, association: Association) -> Flag | None:
    determines, follows = (
        (share or 0) >= NEARLY_ALL for share in (association.main_explained, association.side_explained)
    )
    if association.rows < FEWEST_ROWS or not (determines or follows):
        return None
    return Flag(kind="copy" if determines and follows else "determines" if determines else "follows", task=main)


def _categories(values: Sequence[Hashable | None]) -> np.ndarray:
    codes: dict[Hashable, int] = {}
    return np.array([-1 if value is None else codes.setdefault(value, len(codes)) for value in values], np.int64)


def code_labels(task: Task, labels: Sequence[Any]) -> Coded:
    numbers = np.full(len(labels), np.nan)
    if task.labels_words:  # a row has no one value to relate
        return Coded(np.full(len(labels), -1), numbers)
    if task.type == "multilabel":
        return Coded(_categories(labels), numbers)
    if task.type == "distribution":
        labels = [None if shares is None else task.options[np.argmax(shares)].label for shares in labels]
    try:
        numbers = np.array([np.nan if label is None else float(label) for label in labels])
    except ValueError:
        places = {label: place for place, label in enumerate(task.labels)}
        return Coded(_categories(labels), np.array([places.get(label, np.nan) for label in labels], np.float64))
    known = np.isfinite(numbers)
    if task.type == "class" or len(np.unique(numbers[known])) <= NUMBER_BINS:
        return Coded(_categories(labels), numbers)
    edges = np.quantile(numbers[known], np.arange(1, NUMBER_BINS) / NUMBER_BINS)
    return Coded(np.where(known, np.searchsorted(edges, numbers), -1), numbers)


def _associate(side: Coded, main: Coded) -> Association:
    both = (side.categories >= 0) & (main.categories >= 0)
    x, y = (np.unique(coded.categories[both], return_inverse=True)[1] for coded in (side, main))
    if not len(x) or not x.max() or not y.max():
        return Association(rows=len(x))
    random = np.random.default_rng(0)
    shared = _mutual_information(x, y)
    by_chance = float(np.mean([_mutual_information(random.permutation(x), y) for _ in range(SHUFFLES)]))

    def explained(codes: np.ndarray) -> float | None:
        entropy = _entropy(codes)
        # Where shuffled values explain nearly as much, most values occur once and the ratio is noise.
        return float(np.clip((shared - by_chance) / (entropy - by_chance), 0, 1)) if by_chance < 0.8 * entropy else None

    return Association(
        rows=len(x),
        pearson=_pearson(side.numbers, main.numbers),
        cramers_v=_cramers_v(x, y),
        main_explained=explained(y),
        side_explained=explained(x),
    )


def _pearson(x: np.ndarray, y: np.ndarray) -> float | None:
    both = np.isfinite(x) & np.isfinite(y)
    return float(np.corrcoef(x[both], y[both])[0, 1]) if both.any() and np.ptp(x[both]) and np.ptp(y[both]) else None


def _entropy(codes: np.ndarray) -> float:
    shares = np.unique(codes, return_counts=True)[1] / len(codes)
    return -float(shares @ np.log(shares))


def _mutual_information(x: np.ndarray, y: np.ndarray) -> float:
    return _entropy(x) + _entropy(y) - _entropy(x * (y.max() + 1) + y)


def _cramers_v(x: np.ndarray, y: np.ndarray) -> float | None:
    """With Bergsma's bias correction. Only the filled cells are visited, so an identifier costs no more."""
    size, x_counts, y_counts = len(x), np.bincount(x), np.bincount(y)
    cells, counts = np.unique(x * len(y_counts) + y, return_counts=True)
    phi_squared = (counts**2 / (x_counts[cells // len(y_counts)] * y_counts[cells % len(y_counts)])).sum() - 1
    freedoms = np.array([len(x_counts), len(y_counts)]) - 1
    largest = (freedoms - freedoms**2 / (size - 1)).min()
    if largest <= 0:
        return None
    return float(np.sqrt(np.clip((phi_squared - freedoms.prod() / (size - 1)) / largest, 0, 1)))
