"""Several specs as one, for a model that trains on all of them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from qdgf_jax.data.dataset import Dataset
from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Data, Spec, Task
from qdgf_jax.data.splits import SPLITS
from qdgf_jax.errors import UserError


def with_distinct_tasks(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    """A task name that several specs use becomes `SPEC_TASK` in each, so that no two tasks share a head or prompt."""
    uses = Counter(task for spec in specs.values() for task in spec.tasks)
    renamed = {}
    for name, spec in specs.items():
        tasks = (
            x.model_copy(update={"name": f"{name}_{x.name}"}) if uses[x.name] > 1 else x for x in spec.tasks.values()
        )
        renamed[name] = spec.model_copy(update={"tasks": {task.name: task for task in tasks}})
    [(commonest, count)] = Counter(task for spec in renamed.values() for task in spec.tasks).most_common(1)
    if count > 1:
        raise UserError(f"Two data sets would both have a task {commonest!r}. Rename it in one of their specs.")
    return renamed


def _source_name(dataset: str, source: str | None) -> str:
    return dataset if source is None else f"{dataset}/{source}"


def combine(datasets: Mapping[str, Dataset]) -> Dataset:
    """The rows of each data set, one after another, each with blanks for the others' tasks."""
    sources: dict[str, Data] = {}
    tasks: dict[str, Task] = {}
    for name, dataset in datasets.items():
        sources |= {_source_name(name, source): data for source, data in dataset.spec.sources.items()}
        for task in dataset.spec.tasks.values():
            own = tuple(_source_name(name, source) for source in task.datasets or dataset.spec.sources)
            tasks[task.name] = task.model_copy(update={"datasets": own})
    has_words = any(task.labels_words for task in tasks.values())

    def widened(name: str, rows: Rows) -> Rows:
        blanks = [None] * len(rows)
        return replace(
            rows,
            labels={task: rows.labels.get(task, blanks) for task in tasks},
            datasets=[_source_name(name, source) for source in rows.datasets or blanks],
            words=(rows.words or blanks) if has_words else None,
        )

    spec = Spec(data=Data(text=next(iter(sources.values())).text), tasks=tasks, datasets=sources)
    train, dev, test = (
        Rows.concat([widened(name, x.splits[split]) for name, x in datasets.items()]) for split in SPLITS
    )
    return Dataset(spec, train, dev, test)
