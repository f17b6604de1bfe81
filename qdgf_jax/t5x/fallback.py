"""The files of `gin/t5x/` on the built-in trainer, for where T5X is not installed."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pyarrow as pa

from qdgf_jax.buckets import url_of
from qdgf_jax.data.answers import prediction_records
from qdgf_jax.encoding.mixing import restrict
from qdgf_jax.errors import UserError
from qdgf_jax.fitting import train_on
from qdgf_jax.gin_files import read_gin, shipped_folder
from qdgf_jax.mixtures import register_dataset, train_on_task
from qdgf_jax.pretraining import pretrain_on
from qdgf_jax.runs import RunFolder
from qdgf_jax.settings import Settings
from qdgf_jax.sources import open_dataset
from qdgf_jax.t5x.job import Job, Macros, scoring_job, training_job

_RUN_FILES = {"train": "finetune.gin", "eval": "eval.gin", "infer": "infer.gin"}
_HANDED_OVER = "qdgf.Macros."
_GROUPS = tuple(f"{group.name.title()}." for group in fields(Settings))
# T5X's bindings that have a counterpart, by the ends of their names.
_COUNTERPARTS = {
    "PjitPartitioner.num_partitions": "Mesh.model",
    "PjitPartitioner.model_parallel_submesh": "Mesh.model",
    "Trainer.num_microbatches": "Training.accumulation",
}


def _read(command: str, files: Sequence[str], lines: Sequence[str], folders: Sequence[Path]) -> tuple[Macros, dict]:
    """The macros and qdgf's own settings. Any other binding must be as the shipped file leaves it."""
    values, used = read_gin(files, lines, folders)
    handed = {key.removeprefix(_HANDED_OVER): value for key, value in values.items() if key.startswith(_HANDED_OVER)}
    macros, run_file = Macros.checked(handed), f"t5x/{_RUN_FILES[command]}"
    shipped, _ = read_gin([shipped_folder() / run_file], [f"{name} = {value!r}" for name, value in handed.items()])
    given = {}
    for key, value in values.items():
        counterpart = next((ours for ending, ours in _COUNTERPARTS.items() if f".{key}".endswith(f".{ending}")), None)
        is_users_macro = key in used and key not in shipped  # what it fills in is checked there
        if (key in shipped and shipped[key] == value) or is_users_macro or key.startswith(_HANDED_OVER):
            continue
        if key.startswith(_GROUPS):
            given[key] = value
        elif counterpart and command == "train":
            given[counterpart] = math.prod(value) if isinstance(value, tuple | list) else value or 1
        else:
            raise UserError(
                f"Without T5X, `t5x {command}` cannot honour the binding of {key}. It takes the macros of "
                f"gin/{run_file} and qdgf's own settings. Remove the binding, or install T5X."
            )
    return macros, given


def _train(job: Job) -> str:
    settings, origin = job.settings, job.origin
    if origin and job.layout:
        train_on(open_dataset(origin.spec), settings, job.folder)
    elif origin and job.corrupts_spans:
        more = origin.unlabelled_rows()
        texts = [*restrict(open_dataset(origin.spec), settings.mixing).train.texts, *(more.texts if more else ())]
        pretrain_on(texts, settings.changed({"Mixing.max_rows": None}), job.folder)
    else:
        if origin:
            register_dataset(origin, restrict(open_dataset(origin.spec), settings.mixing), settings)
        train_on_task(job.task, job.folder, targets_length=job.macros.length("targets"), bindings=settings.bindings())
    return f"Trained: {url_of(job.folder)}"


def _json_lines(records: Sequence[Mapping[str, Any]]) -> str:
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)


def _score(command: str, job: Job) -> str:
    if (model := job.trained) is None:
        raise UserError(
            f"Without T5X, `t5x {command}` scores a classifier on its own tasks, and cannot honour "
            f"MIXTURE_OR_TASK_NAME = {job.task!r}. Remove the binding, or install T5X."
        )
    split = "dev" if job.macros.SPLIT == "validation" else job.macros.SPLIT
    if command == "eval":
        name, records = f"{job.task}-metrics.jsonl", [model.evaluate(split).scores.scalars()]
    else:
        if not len(rows := model.dataset().splits[split]):
            raise UserError(f"SPLIT is {job.macros.SPLIT!r}, and the data has no such rows.")
        # Of the texts, the records show only whether they are empty.
        texts = dict.fromkeys(model.spec.data.text, pa.array(map("".join, rows.texts), pa.string()))
        table = pa.table(texts | {model.spec.data.id or "id": pa.array(rows.ids, pa.string())})
        name, records = f"{job.task}-predict.jsonl", prediction_records(table, model.answers(rows), model.spec)
    RunFolder(job.folder).write(name, _json_lines(records))
    return f"Written: {url_of(job.folder / name)}"


def run_without_t5x(command: str, files: Sequence[str], bindings: Sequence[str], folders: Sequence[Path] = ()) -> str:
    """Returns a line that says where the result is."""
    macros, given = _read(command, files, bindings, folders)
    if command == "train":
        return _train(training_job(macros, given))
    return _score(command, scoring_job(macros, given, f"{command.upper()}_OUTPUT_DIR"))
