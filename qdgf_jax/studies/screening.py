"""Which side columns are worth a trial. No neural model is involved, so this costs seconds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import xlogy
from scipy.stats import random_table
from scipy.stats.contingency import crosstab

from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Spec, Task
from qdgf_jax.evaluation.association import SideColumn, code_labels, survey_questions
from qdgf_jax.evaluation.baselines import baseline_predictions
from qdgf_jax.evaluation.record import Record
from qdgf_jax.reports.questions import describe_flag

NOISE_PASSES = 0.01  # the chance that a column of pure noise gets through
SHUFFLES = 4999
MOST_CATEGORIES = 30  # rarer values count as one
MOST_TEXT_ROWS = 6000
_HOPELESS = ("nearly empty", "constant", "identifier")


class Screened(Record):
    is_candidate: bool
    strength: float  # the largest Cramér's V with a main task
    remark: str


def screen_questions(spec: Spec, train: Rows) -> dict[str, Screened]:
    """A column is noise if it is related to no main label and the text does not predict it either.

    The second test saves a column that shares few rows with the main labels.
    """
    mains = [_categories(task, train) for task in spec.main_tasks if not task.labels_words]
    level = max(NOISE_PASSES / (len(mains) + 1), 1 / (SHUFFLES + 1))

    def screen(task: Task, column: SideColumn) -> Screened:
        strength = max((found.cramers_v or 0 for found in column.associations.values()), default=0)
        remark = " ".join(describe_flag("It", flag) for flag in column.flags)
        if not task.weight:
            return Screened(is_candidate=False, strength=strength, remark="Its weight is 0.")
        if any(flag.kind in _HOPELESS for flag in column.flags):
            return Screened(is_candidate=False, strength=strength, remark=remark)
        values = _categories(task, train)
        is_candidate = (
            task.labels_words  # a row has no one value to test
            or any(independence_p(values, main) <= level for main in mains)
            or _text_p(spec, train, values) <= level
        )
        noise = "It cannot be told from noise: neither a main label nor the text predicts it."
        return Screened(is_candidate=is_candidate, strength=strength, remark=remark if is_candidate else noise)

    return {name: screen(spec.tasks[name], column) for name, column in survey_questions(spec, train).columns.items()}


def independence_p(x: np.ndarray, y: np.ndarray) -> float:
    """The G-test of two columns of category numbers, -1 where blank, against shuffled tables: sparse cells are safe."""
    both = (x >= 0) & (y >= 0)
    if not both.any():
        return 1.0
    table = crosstab(x[both], y[both]).count
    if min(table.shape) < 2:
        return 1.0
    shuffled = random_table(table.sum(axis=1), table.sum(axis=0), seed=0).rvs(SHUFFLES)
    # With the margins fixed, G rises with this sum.
    by_chance, seen = xlogy(shuffled, shuffled).sum(axis=(1, 2)), xlogy(table, table).sum()
    return float(1 + (by_chance >= seen - 1e-7).sum()) / (SHUFFLES + 1)


def _categories(task: Task, rows: Rows) -> np.ndarray:
    codes: Sequence[int] = code_labels(task, rows.labels[task.name]).categories.tolist()
    commonest = Counter(code for code in codes if code >= 0).most_common(MOST_CATEGORIES)
    ranks = {-1: -1} | {code: rank for rank, (code, _) in enumerate(commonest)}
    return np.array([ranks.get(code, MOST_CATEGORIES) for code in codes])


def _text_p(spec: Spec, train: Rows, values: np.ndarray) -> float:
    """Whether a TF-IDF model, fitted on half of the rows, knows anything about the values of the other half."""
    filled = np.random.default_rng(0).permutation(np.flatnonzero(values >= 0))[:MOST_TEXT_ROWS]
    seen, unseen = np.array_split(filled, 2)
    task = Task.model_validate({"name": "value", "column": "value", "role": "main"})
    rows = replace(train, labels={task.name: list(map(str, values))})
    probe = spec.model_copy(update={"tasks": {task.name: task}})
    [found] = baseline_predictions(probe, rows.take(seen), [rows.take(unseen)])
    return independence_p(np.array(found["tfidf"][task.name].labels, int), values[unseen])
