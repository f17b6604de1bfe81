"""A comparison's tables: those of the QdGF paper, and paired gains over the baselines."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev

from qdgf_jax.data.spec import Task
from qdgf_jax.evaluation.intervals import LEVEL, Pairing
from qdgf_jax.evaluation.metrics import choose_metric, format_value, metric_names, metric_title
from qdgf_jax.evaluation.scores import GroupScores, TaskScores, score
from qdgf_jax.reports.html import Section
from qdgf_jax.reports.score_tables import gain_cell
from qdgf_jax.reports.tables import Cell, Table, Value
from qdgf_jax.studies.files import Comparison
from qdgf_jax.studies.grid import Arm, Protocol

SPREAD_NOTE = "Means over seeds, ± their standard deviation."
GAIN_NOTE = (
    f"Gains are paired by row, with {LEVEL:.0%} intervals from resampling rows and seeds. "
    "With one seed, an interval leaves out how much training itself varies."
)


def mean_cell(metric: str, values: Sequence[float | None]) -> Cell:
    known = [value for value in values if value is not None]
    spread = f"±{format_value(metric, stdev(known))}" if len(known) > 1 else ""
    return Cell(format_value(metric, fmean(known) if known else None), spread)


def grid_sections(study: Comparison, protocols: Sequence[Protocol], split: str) -> list[Section]:
    """A section per protocol, which opens with its summary."""
    return [
        Section(", ".join(filter(None, (protocol.name, f"{split} rows"))), list(_Tables(study, protocol, split).all()))
        for protocol in protocols
    ]


def _metrics(task: Task) -> list[str]:
    """The metric of the columns by language, then the others that are shown for all rows."""
    first = "accuracy" if task.type == "class" else choose_metric(task)
    return [name for name in dict.fromkeys([first, "macro_f1", choose_metric(task)]) if name in metric_names(task)]


class _Tables:
    def __init__(self, study: Comparison, protocol: Protocol, split: str) -> None:
        spec, rows = protocol.dataset.spec, protocol.dataset.splits[split]
        self.arms, self.tasks, self.groups = protocol.arms, spec.main_tasks, study.language_groups
        self.scores = [[score(spec, rows, run, intervals=False).tasks for run in arm.answers] for arm in self.arms]
        self.languages = [language for language, _ in Counter(rows.languages).most_common()]
        self.labels = ["variant", "model"] if len({arm.model for arm in self.arms}) > 1 else ["variant"]

        def pairing(arm: Arm, baseline: str) -> Pairing | None:
            reference = next(x for x in self.arms if x.variant == baseline and x.model == arm.model)
            return None if reference is arm else Pairing(self.tasks, rows, arm.answers, reference.answers)

        self.pairings = {
            next(arm.name for arm in self.arms if arm.variant == baseline): [pairing(x, baseline) for x in self.arms]
            for baseline in study.baseline or list(study.variants)[:1]
        }

    def all(self) -> Iterator[Table]:
        yield self._summary()
        for task in self.tasks:
            runs = [[scores[task.name] for scores in seeds] for seeds in self.scores]
            yield self._by_language(task, runs)
            if runs[0][0].rarest_classes:
                yield self._rarest(task, runs)
        for baseline, pairings in self.pairings.items() if len(self.arms) > 1 else ():
            for task in self.tasks:
                yield self._gains(f"{task.name}: gain over {baseline}", [task], _metrics(task), pairings)
            shared = [name for name in _metrics(self.tasks[0]) if all(name in _metrics(x) for x in self.tasks)]
            if len(self.tasks) > 1 and shared:
                yield self._gains(f"Mean of the tasks: gain over {baseline}", self.tasks, shared, pairings)

    def _names(self, arm: Arm) -> list[str]:
        return [arm.name, arm.model][: len(self.labels)]

    def _summary(self) -> Table:
        metrics = {task.name: choose_metric(task) for task in self.tasks}
        rows: list[list[Value]] = [
            [
                *self._names(arm),
                len(arm.answers),
                round(arm.steps),
                f"{arm.seconds / 60:.1f}",
                *(mean_cell(x, [run[name].metrics[x] for run in self.scores[line]]) for name, x in metrics.items()),
                *(gain_cell(found.difference() if (found := x[line]) else None) for x in self.pairings.values()),
            ]
            for line, arm in enumerate(self.arms)
        ]
        columns = [*self.labels, "seeds", "steps", "minutes"]
        columns += [f"{name} {metric_title(metric)}" for name, metric in metrics.items()]
        columns += [f"mean gain over {baseline}" for baseline in self.pairings]
        note = f"{SPREAD_NOTE} Minutes are those in training steps. {GAIN_NOTE}"
        return Table("Summary", columns, rows, note, len(self.labels))

    def _languages(self, tasks: Sequence[Task]) -> list[str]:
        found = [x for x in self.languages if any(x in self.scores[0][0][task.name].languages for task in tasks)]
        return found if len(found) > 1 else []

    def _by_language(self, task: Task, runs: Sequence[Sequence[TaskScores]]) -> Table:
        languages, metrics = self._languages([task]), _metrics(task)
        first = metrics[0]
        rows: list[list[Value]] = [
            [
                *self._names(arm),
                *(mean_cell(first, [run.languages[name].metrics[first] for run in seeds]) for name in languages),
                *(mean_cell(metric, [run.metrics[metric] for run in seeds]) for metric in metrics),
            ]
            for arm, seeds in zip(self.arms, runs, strict=True)
        ]
        # Accuracy over all rows is the languages' mean weighted by their rows, which the paper calls weighted accuracy.
        overall = ["weighted accuracy" if x == "accuracy" and languages else metric_title(x) for x in metrics]
        sizes = ", ".join(f"{name} {runs[0][0].languages[name].rows:,}" for name in languages)
        note = f"{SPREAD_NOTE} Rows: {sizes or format(runs[0][0].rows, ',')}."
        title = f"{task.name}: {metric_title(first)}"
        return Table(title, [*self.labels, *languages, *overall], rows, note, len(self.labels))

    def _rarest(self, task: Task, runs: Sequence[Sequence[TaskScores]]) -> Table:
        languages = self._languages([task])

        def f1(groups: Sequence[GroupScores], label: str) -> Cell:
            return mean_cell("macro_f1", [group.rarest_classes[label] for group in groups])

        rows: list[list[Value]] = [
            [
                *self._names(arm),
                label,
                *(f1([run.languages[name] for run in seeds], label) for name in languages),
                f1(seeds, label),
            ]
            for label in runs[0][0].rarest_classes
            for arm, seeds in zip(self.arms, runs, strict=True)
        ]
        columns = [*self.labels, "class", *languages, "all"]
        return Table(f"{task.name}: F1 of the two rarest classes", columns, rows, SPREAD_NOTE, len(self.labels) + 1)

    def _gains(
        self, title: str, tasks: Sequence[Task], metrics: Sequence[str], pairings: Sequence[Pairing | None]
    ) -> Table:
        groups: Mapping[str, Sequence[str]] = {**{name: [name] for name in self._languages(tasks)}, **self.groups}
        names = [task.name for task in tasks]
        rows: list[list[Value]] = [
            [
                *self._names(arm),
                *(gain_cell(pairing.difference(names, metrics[0], languages)) for languages in groups.values()),
                *(gain_cell(pairing.difference(names, metric)) for metric in metrics),
            ]
            for arm, pairing in zip(self.arms, pairings, strict=True)
            if pairing
        ]
        columns = [*self.labels, *groups, *map(metric_title, metrics)]
        note = f"By language, the gain is in {metric_title(metrics[0])}." if groups else ""
        return Table(title, columns, rows, note, len(self.labels))
