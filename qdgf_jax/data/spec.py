"""What the data means: its files, its text columns and its tasks."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from qdgf_jax.buckets import fetched, local_path, url_of
from qdgf_jax.data.documents import StrictTable
from qdgf_jax.data.files import format_suffix
from qdgf_jax.data.limits import MAX_OPTIONS, MAX_TASKS
from qdgf_jax.data.names import fold, listing, quote, suggestion
from qdgf_jax.data.tables import SUFFIXES
from qdgf_jax.errors import UserError

TaskType = Literal["class", "multilabel", "regression", "distribution", "text", "tags", "spans"]

NOTE_KEY = "prediction_note"  # marks a row that has no prediction
_WITH_OPTIONS = ("class", "multilabel", "distribution", "tags", "spans")
_FILE_KEYS = ("path", "train", "dev", "test", "join")
_TYPES_BY_KEY = {
    "options": _WITH_OPTIONS,
    "columns": ("multilabel", "distribution"),
    "separator": ("multilabel",),
    "form": ("multilabel",),
    "decimal": ("regression",),
    "crf": ("spans",),
    "offsets": ("spans",),
}


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_label(value: Any) -> Any:
    """Lets `options = [1, 2]` and `[true, false]` go unquoted."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


Name = Annotated[str, Field(pattern=r"\S")]
Names = Annotated[tuple[Name, ...], BeforeValidator(_one_or_many)]
Value = Annotated[Name, BeforeValidator(_as_label)]


class Option(StrictTable):
    label: Value  # as it stands in the table, and in predictions
    name: Name | None = None  # what the model answers instead, where renaming is on
    explanation: str | None = None


def _as_option(value: Any) -> Any:
    return value if isinstance(value, Mapping | Option) else {"label": value}


class Task(StrictTable):
    name: Name
    column: Name
    role: Literal["main", "auxiliary"]
    type: TaskType = "class"
    question: str | None = None
    options: tuple[Annotated[Option, BeforeValidator(_as_option)], ...] = Field((), max_length=MAX_OPTIONS)
    hint: str | None = None  # stands for the options of an open answer, such as "in minutes"
    weight: float = Field(1.0, ge=0, allow_inf_nan=False)
    metric: str | None = None
    missing: Annotated[tuple[Value, ...], BeforeValidator(_one_or_many)] = ()  # values that mean blank
    datasets: Names = ()  # empty: every data set that has the column
    heads: Literal["shared", "language", "dataset"] = "shared"
    columns: Names = ()  # one column per option, in place of `column`
    separator: str | None = Field(None, min_length=1)
    form: Literal["threshold", "joined", "separate"] = "threshold"
    decimal: Literal[".", ","] | None = None
    crf: bool = False
    offsets: bool = False  # spans are character offsets, not BIO tags
    options_inferred: bool = False  # the options are the training labels, so other rows may hold new ones

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(option.label for option in self.options)

    @property
    def has_options(self) -> bool:
        return self.type in _WITH_OPTIONS

    @property
    def labels_words(self) -> bool:
        return self.type in ("tags", "spans")

    @property
    def source_columns(self) -> tuple[str, ...]:
        return self.columns or (self.column,)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, types in _TYPES_BY_KEY.items():
            if self.type not in types and getattr(self, key) != Task.model_fields[key].default:
                raise ValueError(f"`{key}` is for the types {listing(types)}, and `type` is {quote(self.type)}.")
        answers = [option.name or option.label for option in self.options]
        for key, values in (("options", self.labels), ("options", answers), ("columns", self.columns)):
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                raise ValueError(f"`{key}` repeats {listing(repeated)}.")
        if both := set(self.labels) & set(self.missing):
            raise ValueError(f"{listing(sorted(both))} is in both `options` and `missing`.")
        if self.columns and self.options and len(self.columns) != len(self.options):
            raise ValueError("`options` needs one entry for each of `columns`, in the same order.")
        return self


class Data(StrictTable):
    text: Names = Field(min_length=1)
    path: Name | Names | None = None  # several files are read one after another
    train: Name | Names | None = None
    dev: Name | Names | None = None
    test: Name | Names | None = None
    tfds: Name | None = None  # a prepared TFDS data set, in place of files
    tfds_dir: Name | None = None  # by default TFDS's own
    language: Name | None = None
    split: Name | None = None
    encoding: str = "utf-8"
    prepare: Name | None = None
    id: Name | None = None  # by default the column `id`, if there is one
    join: Name | Names | None = None  # files with further columns, matched by id
    sheet: Name | None = None
    fixed_language: Name | None = None  # the language of every row, where no column holds it

    def files(self, key: str) -> tuple[Path, ...]:
        """The files under `path`, `train`, `dev`, `test` or `join`."""
        return tuple(map(local_path, _one_or_many(getattr(self, key) or ())))

    @property
    def all_files(self) -> tuple[Path, ...]:
        return tuple(path for key in _FILE_KEYS for path in self.files(key))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.path and (self.train or self.dev or self.test):
            raise ValueError("give either `path`, or `train` with optional `dev` and `test`.")
        if self.tfds and (self.path or self.train or self.dev or self.test or self.split):
            raise ValueError("`tfds` brings its own splits, so it excludes `path`, `train`, `dev`, `test` and `split`.")
        if self.split and self.train:
            raise ValueError("`split` goes with `path`; with `train`, the files are the split.")
        if self.language and self.fixed_language:
            raise ValueError("give either `language` (a column) or `fixed_language`.")
        return self


class Spec(StrictTable):
    data: Data
    tasks: dict[str, Task] = Field(max_length=MAX_TASKS)
    datasets: dict[Name, Data] = {}  # where there are several; each already holds what it inherits from `data`

    @property
    def main_tasks(self) -> tuple[Task, ...]:
        return tuple(task for task in self.tasks.values() if task.role == "main")

    @property
    def sources(self) -> Mapping[str | None, Data]:
        """The data sets by name; a spec's only one has the name `None`."""
        return dict(self.datasets.items()) if self.datasets else {None: self.data}

    def tasks_of(self, dataset: str | None) -> tuple[Task, ...]:
        return tuple(task for task in self.tasks.values() if not task.datasets or dataset in task.datasets)

    @model_validator(mode="after")
    def _check(self) -> Self:
        reserved = {"id", NOTE_KEY} | {f"{name}_probabilities" for name in self.tasks}
        for name, task in self.tasks.items():
            if name in reserved:
                raise ValueError(
                    f"`tasks.{name}`: predictions use the key {quote(name)} for something else. "
                    f"Rename the task and set `column = {quote(task.column)}`."
                )
            for dataset in set(task.datasets) - set(self.datasets):
                hint = suggestion(dataset, self.datasets)
                raise ValueError(f"`tasks.{name}.datasets`: there is no `[datasets.{dataset}]`.{hint}")
            if task.heads == "dataset" and not self.datasets:
                raise ValueError(f"`tasks.{name}.heads`: a head per data set needs `[datasets.NAME]` tables.")
        for source, data in self.sources.items():
            for task in self.tasks_of(source):
                _check_task_on_data(task, data)
        return self


def _check_task_on_data(task: Task, data: Data) -> None:
    key = f"tasks.{task.name}"
    if leaks := [column for column in task.source_columns if fold(column) in map(fold, data.text)]:
        raise ValueError(f"`{key}`: its column {listing(leaks)} is also in `text`, so the model would read the answer.")
    if task.labels_words and len(data.text) > 1:
        raise ValueError(f"`{key}`: a task of type {quote(task.type)} needs exactly one column in `text`.")
    if task.heads == "language" and not (data.language or data.fixed_language):
        raise ValueError(f"`{key}.heads`: a head per language needs `language` or `fixed_language` in `[data]`.")


def load_spec(path: str | Path, data_dir: str | Path | None = None) -> Spec:
    """Reads a TOML spec. Its data paths become absolute, starting from `data_dir` or else the spec's folder."""
    if format_suffix(Path(path)) in set(SUFFIXES) - {".txt"}:
        raise UserError(f"{path} is a table, and a spec is needed here. `qdgf init` writes one for it.")
    path = fetched(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except OSError as error:
        raise UserError(f"Cannot read the spec {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"The spec {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"The spec {path} is not valid TOML: {error}.{_show_line(text, error)}") from None
    try:
        spec = Spec.model_validate(_fill_in(document, local_path(data_dir or path.parent).absolute()))
    except ValidationError as error:
        raise UserError(f"{path}: {_explain(error)}") from None
    if not spec.main_tasks:
        raise UserError(f'{path}: no task in `tasks` has `role = "main"`, so there is nothing to predict.')
    for name, data in spec.sources.items():
        if not (data.path or data.train or data.tfds):
            raise UserError(f"{path}: `{'datasets.' + name if name else 'data'}` needs `path` or `train`.")
    if spec.datasets and spec.data.all_files:
        raise UserError(f"{path}: beside `[datasets.NAME]` tables, `data` holds shared keys but no files.")
    return spec


def _show_line(text: str, error: tomllib.TOMLDecodeError) -> str:
    """With escapes, which reveal the curly quotes and no-break spaces of pasted text."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    return f" The line is {line[:100]!a}." + (" Write paths with /, not with backslashes." if "\\" in line else "")


def _fill_in(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Adds what the file leaves implicit. Anything misshapen passes through, for validation to name."""

    def tables(key: str) -> dict[str, dict[str, Any]]:
        parent = document.get(key)
        return {k: v for k, v in parent.items() if isinstance(v, dict)} if isinstance(parent, dict) else {}

    def locate(file: Any) -> Any:
        if isinstance(file, list):
            return [locate(each) for each in file]
        return url_of(folder / local_path(file)) if isinstance(file, str) and file else file

    for name, task in tables("tasks").items():
        task["name"] = name
        task.setdefault("column", name)
    datasets = list(tables("datasets").values())
    shared = document.setdefault("data", {}) if datasets else document.get("data")
    if isinstance(shared, dict):
        for data in (shared, *datasets):
            data.update({key: locate(data[key]) for key in (*_FILE_KEYS, "tfds_dir") if key in data})
        for data in datasets:
            data.update(shared | data)
        if datasets and "text" in datasets[0]:
            shared.setdefault("text", datasets[0]["text"])
    return document


def _explain(error: ValidationError) -> str:
    """The first fault, under the key that holds it."""
    fault = error.errors()[0]
    # Pydantic adds the member of a union to the location; it is no key.
    parts = [str(part) for part in fault["loc"] if not re.match(r"constrained-|function-|tuple\[", str(part))]
    key, context = f"`{'.'.join(parts)}`", fault.get("ctx", {})
    match fault["type"]:
        case "value_error":
            return f"{key}: {context['error']}" if parts else str(context["error"])
        case "missing":
            return f"{key} is missing." + (' Set it to "main" or "auxiliary".' if parts[-1] == "role" else "")
        case "literal_error":
            hint = suggestion(str(fault["input"]), re.findall(r"'(.+?)'", context["expected"]))
            return f"{key} is {quote(str(fault['input']))}, but must be {context['expected']}.{hint}"
        case "too_long":
            return f"{key} has more than {context['max_length']:,} entries, which is the limit."
        case "too_short" | "string_too_short" | "string_pattern_mismatch":
            return f"{key} must not be empty."
        case "model_type" | "dict_type":
            return f"{key} must be a table, such as [{'.'.join(parts)}]."
        case "tuple_type":
            return f"{key} must be a list in square brackets."
    return f"{key}: {fault['msg'].lower()}."
