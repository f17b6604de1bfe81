"""The metrics, each a function from summed counts [groups, ...] to values [groups]. NaN means undefined."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qdgf_jax.data.spec import Spec, Task, TaskType
from qdgf_jax.errors import UserError
from qdgf_jax.evaluation.tally import Tally


@dataclass(frozen=True)
class Metric:
    title: str
    compute: Callable[[Tally], np.ndarray]
    needs: str  # the count without which it is undefined
    sign: int = 1  # -1 where lower is better
    percent: bool = True  # shown times 100

    def __call__(self, totals: Tally) -> np.ndarray:
        return self.compute(totals) if self.needs in totals.counts else np.full(len(totals["rows"]), np.nan)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


def class_f1(totals: Tally) -> np.ndarray:
    """[groups, classes]; undefined for a class that is neither gold nor predicted."""
    return ratio(2 * totals["matched"], totals["gold"] + totals["predicted"])


def _per(numerator: str, denominator: str) -> Callable[[Tally], np.ndarray]:
    return lambda totals: ratio(totals[numerator].sum(axis=1), totals[denominator].sum(axis=1))


def _micro_f1(totals: Tally) -> np.ndarray:
    return ratio(2 * totals["matched"].sum(axis=1), (totals["gold"] + totals["predicted"]).sum(axis=1))


def _pearson(totals: Tally) -> np.ndarray:
    """Zero where either side is constant, so that a collapsed model has a score that can be beaten."""
    x, y, xx, yy, xy = ratio(totals["moments"], totals["rows"]).T
    x_variance, y_variance = xx - x * x, yy - y * y
    constant = (x_variance <= 1e-10 * xx) | (y_variance <= 1e-10 * yy)
    return np.where(constant, 0.0, ratio(xy - x * y, np.sqrt(np.abs(x_variance * y_variance))).clip(-1, 1))


def _calibration_error(totals: Tally) -> np.ndarray:
    return ratio(np.abs(totals["bin_confidence"] - totals["bin_correct"]).sum(axis=1), totals["bin_size"].sum(axis=1))


METRICS = {
    "accuracy": Metric("accuracy", _per("correct", "answers"), "correct"),
    "exact_match": Metric("exact match", _per("correct", "answers"), "correct"),
    "macro_f1": Metric("macro-F1", lambda totals: mean_of_defined(class_f1(totals)), "gold"),
    "micro_f1": Metric("micro-F1", _micro_f1, "gold"),
    "binary_f1": Metric("binary F1", lambda totals: class_f1(totals)[:, totals.positive], "gold"),
    "rare_f1": Metric("rare-class F1", lambda totals: mean_of_defined(class_f1(totals)[:, totals.rarest]), "gold"),
    "span_f1": Metric("span F1", _micro_f1, "gold"),
    "precision": Metric("precision", _per("matched", "predicted"), "gold"),
    "recall": Metric("recall", _per("matched", "gold"), "gold"),
    "pearson": Metric("Pearson r", _pearson, "moments", percent=False),
    "mean_distance": Metric("mean distance", _per("distance", "rows"), "distance", sign=-1, percent=False),
    "cross_entropy": Metric("cross-entropy", _per("loss", "rows"), "loss", sign=-1, percent=False),
    "calibration_error": Metric("calibration error", _calibration_error, "bin_size", sign=-1),
}

_BY_TYPE: dict[TaskType, tuple[str, ...]] = {  # the default comes first
    "class": ("accuracy", "macro_f1", "micro_f1", "binary_f1", "rare_f1", "cross_entropy", "calibration_error"),
    "multilabel": (
        "micro_f1",
        "macro_f1",
        "accuracy",
        "precision",
        "recall",
        "rare_f1",
        "cross_entropy",
        "calibration_error",
    ),
    "regression": ("pearson", "mean_distance"),
    "distribution": ("cross_entropy", "mean_distance", "accuracy"),
    "text": ("exact_match", "accuracy"),
    "tags": ("accuracy", "macro_f1", "micro_f1", "rare_f1"),
    "spans": ("span_f1", "macro_f1", "precision", "recall", "accuracy", "rare_f1"),
}


def metric_names(task: Task) -> tuple[str, ...]:
    return tuple(name for name in _BY_TYPE[task.type] if name != "binary_f1" or len(task.labels) == 2)


def choose_metric(task: Task, name: str | None = None) -> str:
    """`name`, or else the task's own metric, or else the default of its type."""
    names = metric_names(task)
    chosen = name or task.metric or names[0]
    if chosen not in names:
        raise UserError(f"Task {task.name!r} cannot be scored by {chosen!r}. Its metrics are: {', '.join(names)}.")
    return chosen


def check_metrics(spec: Spec) -> None:
    """Refuses an unsuitable `metric` now, not at the first evaluation."""
    for task in spec.main_tasks:
        choose_metric(task)


def metric_title(name: str) -> str:
    return METRICS[name].title if name in METRICS else "score"


def format_value(name: str, value: float | None, *, signed: bool = False) -> str:
    """A metric's value as people read it: shares times 100, anything else with three decimals."""
    if value is None:
        return "–"
    percent = name in METRICS and METRICS[name].percent
    return format(100 * value if percent else value, f"{'+' if signed else ''}z.{1 if percent else 3}f")
