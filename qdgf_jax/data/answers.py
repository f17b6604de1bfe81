"""Predictions as records, and as columns beside the user's own."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from qdgf_jax.data.cells import to_array
from qdgf_jax.data.conll import LINES_COLUMN
from qdgf_jax.data.extraction import to_rows
from qdgf_jax.data.names import claim_name, find_column, fold
from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import NOTE_KEY, Spec, Task
from qdgf_jax.data.words import tags_to_spans

EMPTY_TEXT = "empty text"
_DIGITS = 7  # about what float32 holds


def answered_tasks(spec: Spec, predictions: Mapping[str, Prediction], rows: Rows) -> Iterator[tuple[Task, Prediction]]:
    for task in spec.main_tasks:
        if (prediction := predictions.get(task.name)) is not None:
            if len(prediction.labels) != len(rows):
                raise ValueError(f"{task.name}: {len(prediction.labels)} predictions for {len(rows)} rows")
            yield task, prediction


def answer(task: Task, label: Any, rows: Rows, index: int) -> Any:
    """One row's label in the form in which the task's column holds labels."""
    if label is None or not any(rows.texts[index]):
        return None
    if task.offsets:
        text, words = rows.texts[index][0], rows.words[index] if rows.words else None
        spans = tags_to_spans(text, words or (), label)
        return [span._asdict() | {"text": text[span.start : span.end]} for span in spans]
    if task.type == "regression":
        return float(f"{label:.{_DIGITS}g}") if math.isfinite(label) else None
    if task.type == "distribution":
        return {name: round(float(share), _DIGITS) for name, share in zip(task.labels, label, strict=True)}
    return label if isinstance(label, str) else list(label)


def _probabilities(task: Task, prediction: Prediction, rows: Rows) -> np.ndarray | None:
    if prediction.probabilities is None or task.labels_words:
        return None
    values = np.asarray(prediction.probabilities, np.float64).round(_DIGITS)
    values[[not any(fields) for fields in rows.texts]] = np.nan
    return values


def prediction_records(table: pa.Table, predictions: Mapping[str, Prediction], spec: Spec) -> list[dict[str, Any]]:
    """A dict for each row: its `id` if it has one, then `TASK` and `TASK_probabilities` for each main task."""
    rows = to_rows(table, spec, labelled=False)
    ids: list[Any] = list(rows.ids)
    id_column = find_column(spec.data.id or "id", table.column_names)
    if id_column and pa.types.is_integer(table[id_column].type):
        ids = table[id_column].to_pylist()
    records: list[dict[str, Any]] = [{} if row_id is None else {"id": row_id} for row_id in ids]
    for task, prediction in answered_tasks(spec, predictions, rows):
        for i, (record, label) in enumerate(zip(records, prediction.labels, strict=True)):
            record[task.name] = answer(task, label, rows, i)
        if (values := _probabilities(task, prediction, rows)) is not None:
            labels, key = task.labels, f"{task.name}_probabilities"
            for record, row, known in zip(records, values.tolist(), np.isfinite(values).all(axis=1), strict=True):
                record[key] = dict(zip(labels, row, strict=True)) if known else None
    for record, fields in zip(records, rows.texts, strict=True):
        if not any(fields):
            record[NOTE_KEY] = EMPTY_TEXT
    return records


def prediction_table(table: pa.Table, predictions: Mapping[str, Prediction], spec: Spec) -> pa.Table:
    """The user's columns, then each main task's answer and probabilities under names that are still free."""
    rows = to_rows(table, spec, labelled=False)
    columns = [pair for pair in zip(table.column_names, table.columns, strict=True) if pair[0] != LINES_COLUMN]
    taken = {fold(name) for name, _ in columns}

    def add(name: str, values: pa.Array) -> None:
        columns.append((claim_name(name, taken), values))

    for task, prediction in answered_tasks(spec, predictions, rows):
        answers = [answer(task, label, rows, i) for i, label in enumerate(prediction.labels)]
        name = f"{task.name}_predicted" if fold(task.name) in taken else task.name
        add(name, to_array(answers, pa.float64() if task.type == "regression" else pa.string()))
        if (values := _probabilities(task, prediction, rows)) is not None:
            if task.type == "class":
                add(f"{task.name}_confidence", pa.array(values.max(axis=1), from_pandas=True))
            for label, column in zip(task.labels, values.T, strict=True):
                add(f"{task.name}_probability_{label}", pa.array(column, from_pandas=True))
    add(NOTE_KEY, pa.array([None if any(fields) else EMPTY_TEXT for fields in rows.texts], pa.string()))
    return pa.table([values for _, values in columns], names=[name for name, _ in columns])
