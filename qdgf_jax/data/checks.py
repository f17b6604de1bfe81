"""What a data set holds, and what in it could mislead a model or its scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from qdgf_jax.data.dataset import Dataset
from qdgf_jax.data.labels import looks_blank
from qdgf_jax.data.names import listing, quote
from qdgf_jax.data.options import named_labels
from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Task
from qdgf_jax.data.splits import text_key

RARE_LABEL = 5  # training rows
FEW_HELD_OUT = 50  # with fewer rows, an accuracy's 95% interval can be wider than 28 points

Keys = Mapping[str, Sequence[bytes | None]]  # by split, each row's `text_key`, or None where it has no text


@dataclass(frozen=True)
class TaskFindings:
    task: Task
    labelled: Mapping[str, int]  # rows with an answer, by split
    languages: Mapping[str, int]  # training rows with an answer, by language
    labels: Mapping[str, Mapping[str, int]]  # by label, then split; words for tags and spans
    unseen: tuple[str, ...]  # in dev or test, and never in training
    similar: tuple[tuple[str, ...], ...]  # groups that differ only in case or spaces
    conflicts: int  # texts that occur with different answers
    conflict_example: str | None


@dataclass(frozen=True)
class Findings:
    total: int  # all rows in the files
    left_out: int  # training rows without text
    rows: Mapping[str, int]  # by split
    languages: Mapping[str, Mapping[str, int]]  # by language, then split
    datasets: Mapping[str, Mapping[str, int]]  # likewise, where there are several
    empty_texts: Mapping[str, int]  # by split
    shared_texts: Mapping[tuple[str, str], int]  # rows of the second split whose text is also in the first
    tasks: Mapping[str, TaskFindings]
    warnings: tuple[str, ...]


def _by_split(values: Mapping[str, Iterable[str]], first: Sequence[str] = ()) -> dict[str, dict[str, int]]:
    counts = {split: Counter(items) for split, items in values.items()}
    names = dict.fromkeys([*first, *(name for count in counts.values() for name, _ in count.most_common())])
    return {name: {split: count[name] for split, count in counts.items()} for name in names}


def _similar(names: Iterable[str]) -> tuple[tuple[str, ...], ...]:
    groups = defaultdict(list)
    for name in names:
        groups["".join(name.casefold().replace("_", " ").split())].append(name)
    return tuple(tuple(group) for group in groups.values() if len(group) > 1)


def _conflicts(task: Task, splits: Mapping[str, Rows], keys: Keys) -> dict[bytes, tuple[str, ...]]:
    first: dict[bytes, object] = {}
    found: dict[bytes, tuple[str, ...]] = {}
    for split, rows in splits.items():
        for key, label, fields in zip(keys[split], rows.labels[task.name], rows.texts, strict=True):
            if key is not None and label is not None and first.setdefault(key, label) != label:
                found.setdefault(key, fields)
    return found


def _task_findings(task: Task, splits: Mapping[str, Rows], keys: Keys) -> TaskFindings:
    columns = {split: rows.labels[task.name] for split, rows in splits.items()}
    labels = {}
    if task.has_options and task.type != "distribution":
        named = {split: [name for label in column for name in named_labels(label)] for split, column in columns.items()}
        labels = _by_split(named, task.labels)
    answered = zip(splits["train"].languages, columns["train"], strict=True)
    conflicts = _conflicts(task, splits, keys)
    return TaskFindings(
        task=task,
        labelled={split: sum(label is not None for label in column) for split, column in columns.items()},
        languages=Counter(language for language, label in answered if label is not None),
        labels=labels,
        unseen=tuple(label for label, counts in labels.items() if not counts["train"] and any(counts.values())),
        similar=_similar(labels),
        conflicts=len(conflicts),
        conflict_example=next((" ".join(fields) for fields in conflicts.values()), None),
    )


def _task_warnings(found: TaskFindings, rows: Mapping[str, int]) -> Iterator[str]:
    task = found.task
    in_training = {label: counts["train"] for label, counts in found.labels.items() if counts["train"]}
    if found.similar:
        alike = listing(label for group in found.similar for label in group)
        yield f"the labels {alike} differ only in case or spaces, and count as different classes."
    if found.unseen:
        yield f"dev or test has labels that are missing from training: {listing(found.unseen)}."
    unused = [label for label, counts in found.labels.items() if not any(counts.values())]
    if unused and task.type != "spans":
        yield f"no row has the options {listing(unused)}."
    if blanks := [label for label in found.labels if looks_blank(label)]:
        yield f"{listing(blanks)} counts as a class. If it means blank, list it in the task's `missing`."
    if found.conflicts:
        example = quote(found.conflict_example or "")
        yield f"{found.conflicts:,} texts occur with conflicting labels, such as {example}."
    if len(in_training) == 1 and task.type != "multilabel":
        yield f"every training row has the label {listing(in_training)}, so there is nothing to learn."
    if task.role != "main":
        return
    if not task.labels_words and (rare := [label for label, count in in_training.items() if count < RARE_LABEL]):
        yield f"fewer than {RARE_LABEL} training rows have each of the labels {listing(rare)}."
    for split in ("dev", "test"):
        if rows[split] and found.labelled[split] < FEW_HELD_OUT:
            yield f"there are only {found.labelled[split]} {split} answers, so a {split} score will say little."


def _row_warnings(
    rows: Mapping[str, int],
    languages: Mapping[str, Mapping[str, int]],
    empty: Mapping[str, int],
    shared: Mapping[tuple[str, str], int],
) -> Iterator[str]:
    for (first, second), count in shared.items():
        if count:
            yield f"{count:,} {second} rows have a text that is also in {first}, which makes scores look better."
    for split, count in empty.items():
        if count:
            yield f"{count:,} {split} rows have no text, and will get no prediction."
    if not rows["dev"]:
        yield "There are no dev rows, so the best checkpoint cannot be chosen."
    if not rows["test"]:
        yield "There are no test rows. Dev chooses the checkpoint, so its scores are somewhat too good."
    if untrained := [language for language, counts in languages.items() if not counts["train"]]:
        yield f"The languages {listing(untrained)} have no training rows."
    for group in _similar(languages):
        yield f"The languages {listing(group)} differ only in case or spaces, and are scored apart."


def check_dataset(dataset: Dataset) -> Findings:
    splits = dataset.splits
    keys = {
        split: [text_key(fields) if any(fields) else None for fields in rows.texts] for split, rows in splits.items()
    }
    distinct = {split: set(keys[split]) - {None} for split in ("train", "dev")}
    shared = {
        (first, second): sum(key in distinct[first] for key in keys[second])
        for first, second in (("train", "dev"), ("train", "test"), ("dev", "test"))
    }
    sizes = {split: len(rows) for split, rows in splits.items()}
    languages = _by_split({split: rows.languages for split, rows in splits.items()})
    empty = {split: column.count(None) for split, column in keys.items()}
    tasks = {name: _task_findings(task, splits, keys) for name, task in dataset.spec.tasks.items()}
    return Findings(
        total=sum(sizes.values()) + dataset.left_out,
        left_out=dataset.left_out,
        rows=sizes,
        languages=languages,
        datasets=_by_split({split: rows.datasets or () for split, rows in splits.items()}),
        empty_texts=empty,
        shared_texts=shared,
        tasks=tasks,
        warnings=(
            *_row_warnings(sizes, languages, empty, shared),
            *(f"{name}: {warning}" for name, found in tasks.items() for warning in _task_warnings(found, sizes)),
        ),
    )
