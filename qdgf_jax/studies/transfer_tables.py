"""A transfer study's tables: the MaChAmp paper's figures 3 and 4 and its table 12."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import StatisticsError, correlation, fmean

from qdgf_jax.data.dataset import Dataset
from qdgf_jax.data.rows import NO_LANGUAGE
from qdgf_jax.data.spec import Task
from qdgf_jax.evaluation.intervals import Difference, paired_difference
from qdgf_jax.evaluation.metrics import METRICS, choose_metric, metric_title
from qdgf_jax.evaluation.scores import score
from qdgf_jax.reports.html import Section
from qdgf_jax.reports.score_tables import gain_cell
from qdgf_jax.reports.tables import Cell, Table, Value
from qdgf_jax.studies.files import Transfer
from qdgf_jax.studies.grid_tables import GAIN_NOTE, SPREAD_NOTE, mean_cell
from qdgf_jax.studies.transfer import Route, SetUp, TransferResults

FEATURES = {
    "src_base": "the source's single score",
    "tgt_base": "the target's single score",
    "base_ratio": "src_base / tgt_base",
    "type_overlap": "whether the source has the target's task type",
    "num_src_langs": "the source's languages",
    "num_tgt_langs": "the target's languages",
    "lang_overlap": "languages in both",
    "dom_overlap": "whether the domains match",
    "src_size": "words in the source's training rows",
    "tgt_size": "words in the target's training rows",
    "size_ratio": "src_size / tgt_size",
}


@dataclass(frozen=True)
class Profile:
    """What table 12 knows of a data set, or of one of its tasks."""

    base: float | None  # higher is better
    types: Collection[str]
    languages: frozenset[str]
    domain: str | None
    words: int


def features(source: Profile, target: Profile) -> dict[str, float | None]:
    shared_languages = (source.languages & target.languages) - {NO_LANGUAGE}
    return {
        "src_base": source.base,
        "tgt_base": target.base,
        "base_ratio": source.base / target.base if source.base is not None and target.base else None,
        "type_overlap": any(kind in source.types for kind in target.types),
        "num_src_langs": len(source.languages),
        "num_tgt_langs": len(target.languages),
        "lang_overlap": len(shared_languages),
        "dom_overlap": source.domain == target.domain if source.domain and target.domain else None,
        "src_size": source.words,
        "tgt_size": target.words,
        "size_ratio": source.words / target.words,
    }


def correlation_table(pairs: Sequence[tuple[Mapping[str, float | None], float, bool]]) -> Table:
    """A pair has its features, its gain, and whether its source is its own target."""

    def pearson(name: str, with_itself: bool) -> Cell | None:
        known = [(x, gain) for found, gain, own in pairs if (x := found[name]) is not None and (with_itself or not own)]
        try:
            r = correlation([float(x) for x, _ in known], [gain for _, gain in known])
        except StatisticsError:  # too few pairs, or a feature that never varies
            return None
        return Cell(f"{r:z.3f}", shade=r)

    rows: list[list[Value]] = [[x, text, pearson(x, True), pearson(x, False)] for x, text in FEATURES.items()]
    note = f"Pearson's r over {len(pairs)} pairs of a source and a target task. Pairs share runs, so r is only a hint."
    return Table("What goes with a gain", ["feature", "meaning", "r", "r, other sources only"], rows, note, labels=2)


def transfer_sections(study: Transfer, results: Sequence[TransferResults], split: str) -> list[Section]:
    return [Section(f"{found.model}, {split} rows", _Tables(study, found, split).all()) for found in results]


class _Tables:
    def __init__(self, study: Transfer, results: TransferResults, split: str) -> None:
        self.study, self.datasets, self.split = study, results.datasets, split
        self.targets = [(name, task) for name, dataset in self.datasets.items() for task in dataset.spec.main_tasks]
        self.values: dict[tuple[str, Route, str], list[float | None]] = {}  # by split, route and task; then by seed
        for name, by_route in results.answers.items():
            for route, runs in by_route.items():
                dataset = self.datasets[route.target]
                for run in runs:
                    for task, found in score(dataset.spec, dataset.splits[name], run, intervals=False).tasks.items():
                        self.values.setdefault((name, route, task), []).append(found.metrics[found.metric])

        answers = results.answers[split]
        self.gains: dict[tuple[Route, str], Difference | None] = {}
        for route, runs in answers.items():
            dataset, single = self.datasets[route.target], answers[Route("single", route.target, route.target)]
            for main in dataset.spec.main_tasks if route.set_up != "single" else ():
                gain = paired_difference(dataset.spec, dataset.splits[split], runs, single, tasks=main.name)
                self.gains[route, main.name] = gain

    def all(self) -> list[Table]:
        return [self._best_sources(), self._set_ups(), self._map(), self._correlations()]

    def _mean(self, split: str, route: Route, task: Task) -> float | None:
        known = [value for value in self.values[split, route, task.name] if value is not None]
        return fmean(known) if known else None

    def _best_route(self, target: str, task: Task) -> Route:
        sign = METRICS[choose_metric(task)].sign
        routes = [Route("retrain-single", source, target) for source in self.datasets]
        return max(routes, key=lambda route: sign * (self._mean("dev", route, task) or 0))

    def _cell(self, route: Route, task: Task) -> Cell:
        return mean_cell(choose_metric(task), self.values[self.split, route, task.name])

    def _joint_routes(self, target: str) -> list[Route]:
        set_ups: list[SetUp] = ["retrain-all", "multi-task"]
        return [Route(set_up, source, target) for set_up in set_ups for source in self.study.multitask]

    def _heading(self, route: Route) -> str:
        return f"{route.set_up}, {route.source}" if len(self.study.multitask) > 1 else route.set_up

    def _best_sources(self) -> Table:
        rows: list[list[Value]] = []
        for target, task in self.targets:
            best, single = self._best_route(target, task), Route("single", target, target)
            source = f"{best.source} (itself)" if best.source == target else best.source
            scores = self._cell(single, task), self._cell(best, task), gain_cell(self.gains[best, task.name])
            rows.append([target, task.name, metric_title(choose_metric(task)), source, *scores])
        bias = ", so its gain on dev is flattered" if self.split == "dev" else ""
        columns = ["target", "task", "metric", "best source", "single", "retrained", "gain"]
        return Table("Best source for each target", columns, rows, f"The source is chosen on dev{bias}. {GAIN_NOTE}", 4)

    def _set_ups(self) -> Table:
        rows: list[list[Value]] = []
        for target, task in self.targets:
            routes = [Route("single", target, target), self._best_route(target, task), *self._joint_routes(target)]
            rows.append([target, task.name, metric_title(choose_metric(task)), *(self._cell(x, task) for x in routes)])
        columns = ["target", "task", "metric", "single", "best retrain-single"]
        return Table("The four set-ups", [*columns, *map(self._heading, self._joint_routes(""))], rows, SPREAD_NOTE, 3)

    def _map(self) -> Table:
        rows: list[list[Value]] = []
        for target, task in self.targets:
            routes = [*(Route("retrain-single", x, target) for x in self.datasets), *self._joint_routes(target)]
            gains = [self.gains[route, task.name] for route in routes]
            # Rows have their own metrics, so each is shaded on its own scale, on which noise stays pale.
            scale = max((max(abs(x.gain), x.high - x.low) for x in gains if x), default=0) or 1
            cells = [replace(gain_cell(x), detail="", shade=x.gain / scale if x else 0) for x in gains]
            rows.append([f"{target}: {task.name}", *cells])
        note = (
            "Gain over the single model, in each row's own metric: targets down, sources across. Bold is a gain whose "
            "interval excludes zero. A data set that is its own source is trained on twice."
        )
        columns = ["", *self.datasets, *map(self._heading, self._joint_routes(""))]
        return Table("Transfer map", columns, rows, note, matrix=True)

    def _profile(self, name: str, dataset: Dataset, tasks: Sequence[Task]) -> Profile:
        bases = []
        for task in tasks:
            value = self._mean(self.split, Route("single", name, name), task)
            if value is not None:  # the paper turns a loss into a score by its reciprocal
                bases.append(value if METRICS[choose_metric(task)].sign > 0 or not value else 1 / value)
        return Profile(
            base=fmean(bases) if bases else None,
            types={task.type for task in tasks},
            languages=frozenset(dataset.train.languages),
            domain=self.study.datasets[name].domain,
            words=sum(len(field.split()) for fields in dataset.train.texts for field in fields),
        )

    def _correlations(self) -> Table:
        sources = {name: self._profile(name, x, x.spec.main_tasks) for name, x in self.datasets.items()}
        pairs = []
        for target, task in self.targets:
            profile = self._profile(target, self.datasets[target], [task])
            for name, source in sources.items():
                if found := self.gains[Route("retrain-single", name, target), task.name]:
                    pairs.append((features(source, profile), found.gain, name == target))
        return correlation_table(pairs)
