"""Corrections to a model's probabilities, fitted on dev and applied at every prediction. Applying needs only NumPy."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import Spec, Task
from qdgf_jax.evaluation.record import Record

FEWEST_ROWS = 20  # with fewer dev rows, the temperature stays 1 and the threshold 0.5
TEMPERATURE_RANGE = (0.25, 8.0)
TEMPERATURE_SPREAD = 0.5  # of the normal prior on its logarithm, which holds it where dev has no mistake to fit
_TINY = float(np.finfo(np.float32).tiny)
_EPSILON = float(np.finfo(np.float32).eps)


class TaskCalibration(Record):
    """probabilities = softmax(logits / temperature + offsets); a sigmoid for multilabel tasks."""

    temperature: float = Field(default=1.0, gt=0)
    offsets: dict[str, float] = Field(default_factory=dict)  # by option
    threshold: float = 0.5  # multilabel only

    def probabilities(self, task: Task, logits: np.ndarray) -> np.ndarray:
        offsets = np.array([self.offsets.get(label, 0.0) for label in task.labels])
        return np.exp(_log_probabilities(task, logits / self.temperature + offsets))

    def apply(self, task: Task, prediction: Prediction) -> Prediction:
        logits = _logits(task, prediction)
        if logits is None:
            return prediction
        answered = np.isfinite(logits).all(axis=1)
        probabilities = np.full(logits.shape, np.nan)
        probabilities[answered] = self.probabilities(task, logits[answered])
        options = task.labels
        labels: list[Any]
        if task.type == "class":
            labels = [options[position] for position in probabilities.argmax(axis=1)]
        elif task.type == "multilabel":
            labels = [tuple(options[i] for i in np.flatnonzero(row)) for row in probabilities >= self.threshold]
        else:
            labels = list(map(tuple, probabilities.tolist()))
        return Prediction(
            [label if kept else None for label, kept in zip(labels, answered, strict=True)], probabilities
        )


class Calibration(Record):
    """`Calibration()` changes nothing."""

    tasks: dict[str, TaskCalibration] = Field(default_factory=dict)

    def apply(self, spec: Spec, predictions: Mapping[str, Prediction]) -> dict[str, Prediction]:
        """Each label is read off the corrected probabilities, so the two cannot disagree."""
        return {
            name: self.tasks[name].apply(spec.tasks[name], prediction) if name in self.tasks else prediction
            for name, prediction in predictions.items()
        }


def fit_calibration(
    spec: Spec, train: Rows, dev: Rows, dev_predictions: Mapping[str, Prediction], logit_adjustment: float = 0.0
) -> Calibration:
    """Fits each main task's temperature, and a multilabel task's threshold, on uncalibrated dev predictions.

    `logit_adjustment` times the logarithm of each option's training frequency is taken off its logit. At 1 a class
    task answers as if its classes were equally common, which trades accuracy for recall of the rare ones.
    """
    fitted = {}
    for task in spec.main_tasks:
        if task.type not in ("class", "multilabel", "distribution") or task.form == "joined":
            continue  # joined labels are chosen as one set, which no threshold on each option reproduces
        calibration = TaskCalibration(offsets=_offsets(task, train.labels.get(task.name, ()), logit_adjustment))
        logits = _logits(task, dev_predictions[task.name]) if task.name in dev_predictions else None
        if logits is not None:
            calibration = _fit_on_dev(task, calibration, dev, logits)
        fitted[task.name] = calibration
    return Calibration(tasks=fitted)


def _logits(task: Task, prediction: Prediction) -> np.ndarray | None:
    """[rows, options], NaN in a row without an answer."""
    given: Any = prediction.probabilities
    if given is None and task.type == "distribution":
        given = [[np.nan] * len(task.labels) if shares is None else shares for shares in prediction.labels]
    if given is None or not len(prediction.labels):
        return None
    probabilities = np.asarray(given, np.float64)
    logits = np.log(np.maximum(probabilities, _TINY))
    return logits - np.log(np.maximum(1 - probabilities, _EPSILON)) if task.type == "multilabel" else logits


def _log_probabilities(task: Task, logits: np.ndarray) -> np.ndarray:
    if task.type == "multilabel":
        return -np.logaddexp(0, -logits)
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _offsets(task: Task, gold: Sequence[Any], strength: float) -> dict[str, float]:
    if not strength or task.type == "distribution":
        return {}
    counts = Counter(name for label in gold if label is not None for name in _chosen(task, label))
    # An option without training rows gets no offset: it would be infinite, for a class that the model cannot know.
    commonest = max(counts.values(), default=1)
    return {label: strength * float(np.log(commonest / counts[label])) for label in task.labels if counts[label]}


def _chosen(task: Task, label: Any) -> Sequence[str]:
    return (label,) if task.type == "class" else label


def _fit_on_dev(task: Task, calibration: TaskCalibration, dev: Rows, logits: np.ndarray) -> TaskCalibration:
    gold: Sequence[Any] = dev.labels.get(task.name, ())
    answered = np.isfinite(logits).all(axis=1)
    kept = [row for row, label in enumerate(gold) if label is not None and answered[row]]
    if len(kept) < FEWEST_ROWS:
        return calibration
    logits = logits[kept]
    if task.type == "distribution":
        targets = np.array([gold[row] for row in kept])
    else:  # a class outside the options has no target, and so no say in the temperature
        options, chosen = task.labels, (_chosen(task, gold[row]) for row in kept)
        targets = np.array([[option in names for option in options] for names in chosen], np.float64)

    def loss(temperature: float) -> float:
        likelihood = targets * _log_probabilities(task, logits / temperature)
        if task.type == "multilabel":
            likelihood += (1 - targets) * _log_probabilities(task, -logits / temperature)
        return -float(likelihood.sum())

    calibration = calibration.model_copy(update={"temperature": _best_temperature(loss)})
    if task.type != "multilabel" or task.form == "separate":
        return calibration
    threshold = _best_threshold(task, dev.take(kept), calibration.probabilities(task, logits))
    return calibration.model_copy(update={"threshold": threshold})


def _best_temperature(loss: Callable[[float], float]) -> float:
    from scipy.optimize import minimize_scalar

    def objective(log_temperature: float) -> float:
        return loss(np.exp(log_temperature)) + 0.5 * (log_temperature / TEMPERATURE_SPREAD) ** 2

    return float(np.exp(minimize_scalar(objective, bounds=np.log(TEMPERATURE_RANGE), method="bounded").x))


def _best_threshold(task: Task, dev: Rows, probabilities: np.ndarray) -> float:
    """The best by the task's metric, or by micro-F1 where that ignores the threshold. Ties go towards 0.5."""
    from qdgf_jax.evaluation.metrics import METRICS, choose_metric
    from qdgf_jax.evaluation.tally import tally_task

    tally = tally_task(task, dev, Prediction([()] * len(dev)))
    gold = tally["gold"] > 0
    unknown = gold.shape[1] - probabilities.shape[1]  # gold labels outside the options are never chosen
    probabilities = np.pad(probabilities, ((0, 0), (0, unknown)))
    thresholds = 1 / (1 + np.exp(-np.array(sorted(np.arange(-60, 61) / 10, key=abs))))
    metric = METRICS[choose_metric(task)]
    if metric.needs not in tally.counts:
        metric = METRICS["micro_f1"]

    def value(threshold: float) -> float:
        chosen = probabilities >= threshold
        exact = (chosen == gold).all(axis=1, keepdims=True)
        counts = {"gold": gold, "predicted": chosen, "matched": chosen & gold, "correct": exact}
        totals = {name: count.sum(axis=0, keepdims=True) for name, count in counts.items()}
        return float(np.nan_to_num(metric(replace(tally, counts={**totals, "answers": np.array([[len(dev)]])}))[0]))

    return float(max(thresholds, key=value))
