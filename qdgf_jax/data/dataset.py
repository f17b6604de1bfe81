"""A spec's files as training, dev and test rows."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import pyarrow as pa

from qdgf_jax.buckets import local_path
from qdgf_jax.data.cells import text_table
from qdgf_jax.data.extraction import aligned_rows, cells_of, has_columns, has_task, parsed_rows, to_rows
from qdgf_jax.data.names import find_column, listing, quote, require_column, suggestion
from qdgf_jax.data.options import infer_options, with_declared_options
from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Data, Spec, Task
from qdgf_jax.data.splits import SPLITS, hold_out, split_name
from qdgf_jax.data.tables import CHUNK_ROWS, read_table, row_name, source_name, stream_table
from qdgf_jax.errors import UserError

_log = logging.getLogger(__name__)

Preparations = Mapping[str, Callable[[pa.Table], pa.Table]]
TfdsReader = Callable[[str, str | None], Iterable[tuple[str, pa.Table]]]  # by name and folder: each split's table
_NONE: Preparations = MappingProxyType({})


@dataclass(frozen=True)
class Dataset:
    spec: Spec  # resolved: every task has training labels, and its options
    train: Rows
    dev: Rows
    test: Rows
    left_out: int = 0  # training rows that have no text
    skipped: tuple[str, ...] = ()  # auxiliary tasks without a training label; settings may still name them

    @property
    def splits(self) -> dict[str, Rows]:
        return {"train": self.train, "dev": self.dev, "test": self.test}


def _expected_columns(spec: Spec) -> list[str]:
    named = [column for data in spec.sources.values() for column in (*data.text, data.language, data.split, data.id)]
    return [*filter(None, named), *(column for task in spec.tasks.values() for column in task.source_columns)]


def _read(path: Path, spec: Spec, data: Data) -> pa.Table:
    return read_table(path, data.encoding, optional=_expected_columns(spec), sheet=data.sheet)


def _prepare(table: pa.Table, data: Data, preparations: Preparations) -> pa.Table:
    if data.prepare is None:
        return table
    if data.prepare not in preparations:
        hint = suggestion(data.prepare, preparations) or f" Known: {listing(preparations) or 'none'}."
        raise UserError(f"`data.prepare`: there is no preparation {quote(data.prepare)}.{hint}")
    return preparations[data.prepare](table).replace_schema_metadata(table.schema.metadata)


def _joiner(spec: Spec, data: Data) -> Callable[[pa.Table], pa.Table]:
    """A function that adds the columns of the `join` files to a table, by id."""
    if not data.join:
        return lambda table: table
    id_column = data.id or "id"
    tables = [_read(path, spec, data) for path in data.files("join")]
    ids = [(cell or "").strip() for table in tables for cell in cells_of(table, id_column, "data.id")]
    position: dict[str, int] = {}
    for i, key in enumerate(ids):
        if key and position.setdefault(key, i) != i:
            raise UserError(f"The id {quote(key)} occurs more than once in the files of `data.join`.")
    extra = pa.concat_tables(tables, promote_options="default")

    def join(table: pa.Table) -> pa.Table:
        found = [position.get((cell or "").strip()) for cell in cells_of(table, id_column, "data.id")]
        if unmatched := found.count(None):
            _log.warning("%s: %d rows have no match in the files of `data.join`.", source_name(table), unmatched)
        for name in extra.column_names:
            if not find_column(name, table.column_names):
                table = table.append_column(name, extra[name].take(pa.array(found, pa.int64())))
        return table

    return join


def _by_split_column(table: pa.Table, rows: Rows, column: str) -> Iterator[tuple[str, Rows]]:
    cells = cells_of(table, column, "data.split")
    names = {cell: split_name(cell) for cell in set(cells)}
    for i, cell in enumerate(cells):
        if names[cell] is None and any(rows.texts[i]):
            raise UserError(
                f"{row_name(table, i)}: {quote(column)} is {quote(cell) if cell else 'blank'}, "
                "but must be train, dev (or val, validation) or test."
            )
    for split in SPLITS:
        yield split, rows.take(i for i, cell in enumerate(cells) if (names[cell] or "train") == split)


def _check_columns(table: pa.Table, spec: Spec, dataset: str | None, key: str) -> None:
    """Dev and test files may lack side columns, and one of several data sets a task that does not name it."""
    data = spec.sources[dataset]
    needed = [(column, "data.text") for column in data.text]
    needed += [(column, f"data.{name}") for name in ("language", "id") if (column := getattr(data, name))]
    for task in spec.tasks_of(dataset):
        if key in ("path", "train") and (dataset is None or task.datasets):
            needed += [(column, f"tasks.{task.name}") for column in task.source_columns]
        elif task.role == "main" and dataset is None and not has_task(table, task):
            _log.warning("%s has no column for the main task %s.", source_name(table), quote(task.name))
    for column, origin in needed:
        require_column(column, table.column_names, source_name(table), origin)
    if key == "path" and not data.split and has_columns(table, ["split"]):
        _log.warning('%s has a column "split" that is not used. To use it, set `data.split`.', source_name(table))


def _tables(spec: Spec, data: Data, read_tfds: TfdsReader | None) -> Iterable[tuple[str, pa.Table]]:
    if not data.tfds:
        return ((key, _read(path, spec, data)) for key in ("path", *SPLITS) for path in data.files(key))
    if read_tfds is None:
        raise UserError("`data.tfds`: only files can be read here. `qdgf_jax.sources.open_dataset` reads TFDS too.")
    return read_tfds(data.tfds, data.tfds_dir)


def _load_source(spec: Spec, dataset: str | None, preparations: Preparations, read_tfds: TfdsReader | None) -> Dataset:
    data, tasks = spec.sources[dataset], spec.tasks_of(dataset)
    join = _joiner(spec, data)
    parts: dict[str, list[Rows]] = {split: [] for split in SPLITS}
    for key, read in _tables(spec, data, read_tfds):
        table = _prepare(join(read), data, preparations)
        _check_columns(table, spec, dataset, key)
        rows = parsed_rows(table, spec, dataset)
        whole = [("train" if key == "path" else key, rows)]
        for split, part in _by_split_column(table, rows, data.split) if data.split else whole:
            parts[split].append(part)
    name = f"The data set {quote(dataset)}" if dataset else "The data"
    if not parts["train"]:
        raise UserError(f"{name} names no files: give `path` or `train`.")
    train, dev, test = (Rows.concat(parts[split] or [parts["train"][0].take([])]) for split in SPLITS)

    with_text = [i for i, fields in enumerate(train.texts) if any(fields)]
    if not with_text:
        raise UserError(f"{name} has no training row with text in {listing(data.text)}.")
    if left_out := len(train) - len(with_text):
        _log.warning("%d training rows have no text and are left out.", left_out)
        train = train.take(with_text)

    if data.path and not data.split:
        train, dev, test = hold_out(train, tasks, 2)
        _log.info("%s has no split: %d rows are set aside as dev and %d as test.", name, len(dev), len(test))
    elif not any(_is_labelled(dev, task) for task in tasks if task.role == "main"):
        train, carved = hold_out(train, tasks, 1)
        dev = Rows.concat([dev, carved])
        if len(carved):
            _log.info("%s has no labelled dev rows: %d training rows are set aside as dev.", name, len(carved))
    return Dataset(spec, train, dev, test, left_out)


def _is_labelled(rows: Rows, task: Task) -> bool:
    return any(label is not None for label in rows.labels[task.name])


def _resolve(task: Task, splits: Sequence[Rows]) -> Task | None:
    train = splits[0]
    task = with_declared_options(task)
    if task.has_options and not task.options:
        # A distribution cannot keep a label that has no option, so every split counts.
        seen = splits if task.type == "distribution" else [train]
        task = infer_options(task, (label for rows in seen for label in rows.labels[task.name]))
    if not _is_labelled(train, task) or (task.has_options and not task.options):
        if task.role == "main":
            raise UserError(
                f"The main task {quote(task.name)} has no label in the training rows (column "
                f"{listing(task.source_columns)}). Label some, or remove the task."
            )
        _log.warning("The auxiliary task %s has no training label and is skipped.", quote(task.name))
        return None
    if train.datasets is None or task.datasets:
        return task
    pairs = (pair for rows in splits for pair in zip(rows.datasets or (), rows.labels[task.name], strict=True))
    return task.model_copy(
        update={"datasets": tuple(dict.fromkeys(name for name, label in pairs if label is not None))}
    )


def load_dataset(spec: Spec, preparations: Preparations = _NONE, read_tfds: TfdsReader | None = None) -> Dataset:
    sources = [_load_source(spec, name, preparations, read_tfds) for name in spec.sources]
    splits = [Rows.concat([source.splits[split] for source in sources]) for split in SPLITS]
    tasks = {name: resolved for name, task in spec.tasks.items() if (resolved := _resolve(task, splits))}
    skipped = tuple(name for name in spec.tasks if name not in tasks)
    spec = spec.model_copy(update={"tasks": tasks})
    train, dev, test = (aligned_rows(rows, spec) for rows in splits)
    return Dataset(spec, train, dev, test, sum(source.left_out for source in sources), skipped)


def _for_other_file(path: Path, spec: Spec, encoding: str | None) -> Data:
    """The spec's encoding holds for its own files alone: UTF-8 read as a legacy encoding is garbled in silence."""
    default = spec.data.encoding if local_path(path).absolute() in spec.data.all_files else "utf-8"
    return spec.data.model_copy(update={"encoding": encoding or default})


def load_rows(path: str | Path, spec: Spec, preparations: Preparations = _NONE, *, encoding: str | None = None) -> Rows:
    """The labelled rows of one file, under a resolved spec."""
    data = _for_other_file(Path(path), spec, encoding)
    return to_rows(_prepare(_read(Path(path), spec, data), data, preparations), spec, labelled=True)


def stream_inputs(
    path: str | Path,
    spec: Spec,
    preparations: Preparations = _NONE,
    *,
    encoding: str | None = None,
    rows: int = CHUNK_ROWS,
) -> Iterator[tuple[pa.Table, Rows]]:
    """A file to predict on, in chunks: the user's table for the writers, and its rows for the model."""
    data = _for_other_file(Path(path), spec, encoding)
    for table in stream_table(path, data.encoding, optional=_expected_columns(spec), sheet=data.sheet, rows=rows):
        if data.prepare and not any(has_columns(table, source.text) for source in spec.sources.values()):
            table = _prepare(text_table(table), data, preparations)  # the text may be a derived column
        yield table, to_rows(table, spec, labelled=False)
