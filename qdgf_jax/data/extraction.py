"""From a table to `Rows`: the columns that the spec names."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from qdgf_jax.data.cells import cell_text, text_column
from qdgf_jax.data.labels import parse_labels, structured
from qdgf_jax.data.names import find_column, listing, quote, require_column
from qdgf_jax.data.options import align, with_declared_options
from qdgf_jax.data.rows import NO_LANGUAGE, Rows
from qdgf_jax.data.spec import Data, Spec, Task
from qdgf_jax.data.tables import row_name, source_name
from qdgf_jax.data.words import split_words
from qdgf_jax.errors import UserError

DATASET_COLUMN = "dataset"
UNKNOWN_LANGUAGE = "unknown"  # a blank cell in the language column


def cells_of(table: pa.Table, column: str, key: str | None = None) -> list[str | None]:
    return text_column(table[require_column(column, table.column_names, source_name(table), key)]).to_pylist()


def has_columns(table: pa.Table, columns: Sequence[str]) -> bool:
    return all(find_column(column, table.column_names) for column in columns)


def has_task(table: pa.Table, task: Task) -> bool:
    return any(find_column(column, table.column_names) for column in task.source_columns)


def _listed_words(cell: str) -> tuple[str, ...] | None:
    values = structured(cell) if cell.startswith(('["', "['", "[]")) else None
    return None if values is None else tuple(cell_text(value) or "" for value in values)


def readable_text(cell: str | None) -> str:
    if not cell or cell.isspace():
        return ""
    words = _listed_words(cell) if cell[0] == "[" else None
    return cell if words is None else " ".join(words).strip()


def split_cell(cell: str | None, fine: bool) -> tuple[str, ...]:
    listed = _listed_words(cell or "")
    return listed if listed is not None else split_words(cell or "") if fine else tuple((cell or "").split())


def _languages(table: pa.Table, data: Data) -> list[str]:
    column = data.language or (data.fixed_language and "language")
    if not column or not has_columns(table, [column]):
        return [data.fixed_language or NO_LANGUAGE] * len(table)
    blank = data.fixed_language or UNKNOWN_LANGUAGE
    return [sys.intern((cell or "").strip() or blank) for cell in cells_of(table, column)]


def unlabelled_rows(table: pa.Table, spec: Spec, dataset: str | None) -> Rows:
    data, tasks = spec.sources[dataset], spec.tasks_of(dataset)
    fields = [cells_of(table, column, "data.text") for column in data.text]
    id_column = data.id or "id"
    ids = cells_of(table, id_column) if has_columns(table, [id_column]) else [None] * len(table)
    words: Sequence[tuple[str, ...] | None] | None = None
    if any(task.labels_words for task in tasks):
        fine = any(task.offsets for task in tasks)
        words = [split_cell(cell, fine) for cell in fields[0]]
    elif any(task.labels_words for task in spec.tasks.values()):
        words = [None] * len(table)
    return Rows(
        texts=list(zip(*(map(readable_text, cells) for cells in fields), strict=True)),
        languages=_languages(table, data),
        ids=[(cell or "").strip() or None for cell in ids],
        datasets=None if dataset is None else [dataset] * len(table),
        words=words,
    )


def parsed_rows(table: pa.Table, spec: Spec, dataset: str | None) -> Rows:
    """Rows whose labels are parsed but not yet aligned with the options, which may still be unknown."""
    rows = unlabelled_rows(table, spec, dataset)
    present = {task.name for task in spec.tasks_of(dataset) if has_task(table, task)}
    labels = {
        name: parse_labels(table, with_declared_options(task), rows) if name in present else [None] * len(rows)
        for name, task in spec.tasks.items()
    }
    return replace(rows, labels=labels)


def aligned_rows(rows: Rows, spec: Spec) -> Rows:
    labels = {name: align(with_declared_options(task), rows.labels[name]) for name, task in spec.tasks.items()}
    return replace(rows, labels=labels)


def _datasets(table: pa.Table, spec: Spec, labelled: bool) -> dict[str, list[int]]:
    """The rows of each data set: by the `dataset` column, or else all in the one whose columns the table has."""
    if has_columns(table, [DATASET_COLUMN]):
        groups: dict[str, list[int]] = {}
        for i, cell in enumerate(cells_of(table, DATASET_COLUMN)):
            if (name := (cell or "").strip()) not in spec.datasets:
                raise UserError(
                    f"{row_name(table, i)}: the data set {quote(name)} is none of {listing(spec.datasets)}."
                )
            groups.setdefault(name, []).append(i)
        return groups
    fitting = [name for name, data in spec.datasets.items() if has_columns(table, data.text)] or list(spec.datasets)[:1]
    if labelled:
        fitting = [name for name in fitting if any(has_task(table, task) for task in spec.tasks_of(name))] or fitting
    readings = {(spec.datasets[name].text, spec.datasets[name].fixed_language) for name in fitting}
    heads = {task.heads for name in fitting for task in spec.tasks_of(name)}
    differ = "dataset" in heads or len({text for text, _ in readings}) > 1
    if len(fitting) > 1 and (
        differ or ("language" in heads and len(readings) > 1 and not has_columns(table, ["language"]))
    ):
        raise UserError(
            f"{source_name(table)} could belong to any of the data sets {listing(fitting)}, which the model reads "
            f"differently. Add a column {quote(DATASET_COLUMN)} that names one for each row."
        )
    return {fitting[0]: list(range(len(table)))}


def _part(table: pa.Table, indices: Sequence[int], dataset: str) -> pa.Table:
    if len(indices) == len(table):
        return table
    # Messages count rows within the part, so they must name it.
    notes = {b"source": os.fsencode(f"{source_name(table)}, data set {quote(dataset)}"), b"lines": b""}
    return table.take(indices).replace_schema_metadata((table.schema.metadata or {}) | notes)


def to_rows(table: pa.Table, spec: Spec, *, labelled: bool) -> Rows:
    """The table under a resolved spec. Without labels only the text columns are needed."""
    if not len(table):
        return Rows([], [], [], {name: [] for name in spec.tasks} if labelled else {})
    if labelled and not any(has_task(table, task) for task in spec.tasks.values()):
        wanted = [task.source_columns[0] for task in spec.tasks.values()]
        raise UserError(f"{source_name(table)} has none of the label columns {listing(wanted)}.")
    extract = parsed_rows if labelled else unlabelled_rows
    if not spec.datasets:
        rows = extract(table, spec, None)
    else:
        groups = _datasets(table, spec, labelled)
        parts = [extract(_part(table, indices, name), spec, name) for name, indices in groups.items()]
        order = [i for indices in groups.values() for i in indices]
        rows = Rows.concat(parts).take(sorted(range(len(order)), key=order.__getitem__))
    return aligned_rows(rows, spec) if labelled else rows
