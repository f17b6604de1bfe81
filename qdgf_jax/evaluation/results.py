"""All that is reported about one split: the scores, the baselines, the difference, and the worst errors."""

from collections.abc import Mapping

from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Spec
from qdgf_jax.evaluation.intervals import FEWEST_ROWS, LEVEL, Difference, Pairing, Predictions
from qdgf_jax.evaluation.metrics import format_value, metric_title
from qdgf_jax.evaluation.mistakes import Mistake, worst_mistakes
from qdgf_jax.evaluation.record import Record
from qdgf_jax.evaluation.scores import Scores, score

BASELINE_TITLES = {"tfidf": "TF-IDF", "lookup": "word lookup", "majority": "majority"}  # the strongest first


class TaskComparison(Record):
    baseline: str
    overall: Difference
    languages: dict[str, Difference]


class Comparison(Record):
    """The model against each task's strongest baseline. `overall` and `languages` are means over the tasks."""

    overall: Difference
    languages: dict[str, Difference]
    tasks: dict[str, TaskComparison]

    @property
    def title(self) -> str:
        names = {task.baseline for task in self.tasks.values()}
        return BASELINE_TITLES[names.pop()] if len(names) == 1 else "the baselines"


class Results(Scores):
    """The model's scores, and what puts them in context."""

    split: str
    rows: int
    verdict: str
    comparison: Comparison | None
    baselines: dict[str, Scores]
    errors: dict[str, list[Mistake]]

    @property
    def scores(self) -> Scores:
        return Scores(tasks=self.tasks)


def assess(
    spec: Spec, split_name: str, rows: Rows, predictions: Predictions, baselines: Mapping[str, Predictions]
) -> Results:
    """`baselines` is one element of `baseline_predictions`; it may be empty."""
    scores = score(spec, rows, predictions)
    baseline_scores = {name: score(spec, rows, answers) for name, answers in baselines.items()}
    comparison = _compare(spec, rows, predictions, baselines, scores, baseline_scores)
    return Results(
        tasks=scores.tasks,
        split=split_name,
        rows=len(rows),
        verdict=_verdict(split_name, scores, comparison),
        comparison=comparison,
        baselines=baseline_scores,
        errors={name: worst_mistakes(spec.tasks[name], rows, predictions[name]) for name in scores.tasks},
    )


def describe_difference(difference: Difference, system: str, reference: str) -> str:
    """One plain sentence, such as "The model beats TF-IDF: accuracy 86.0 against 83.3, ..."."""
    if difference.rows < FEWEST_ROWS:
        claim = f"There are too few rows ({difference.rows}) to compare {system} with {reference}"
    else:
        relation = {"better": "beats", "worse": "is worse than", "unclear": "is not clearly different from"}
        claim = f"{system[:1].upper()}{system[1:]} {relation[difference.verdict]} {reference}"
    name = difference.metric
    ours, theirs = (format_value(name, value) for value in (difference.system, difference.reference))
    gain, low, high = (format_value(name, x, signed=True) for x in (difference.gain, difference.low, difference.high))
    bounds = f" ({LEVEL:.0%} interval {low} to {high})" if difference.rows >= FEWEST_ROWS else ""
    return f"{claim}: {metric_title(name)} {ours} against {theirs}, a gain of {gain}{bounds}."


def _compare(
    spec: Spec,
    rows: Rows,
    predictions: Predictions,
    baselines: Mapping[str, Predictions],
    scores: Scores,
    baseline_scores: Mapping[str, Scores],
) -> Comparison | None:
    tasks, strongest = [], {}
    for name, scored in scores.tasks.items():
        baseline = next((baseline for baseline in BASELINE_TITLES if name in baselines.get(baseline, {})), None)
        if baseline is not None:
            strongest[name] = baseline
            # An SVM gives no probabilities. A metric that needs them gives way to the default one.
            comparable = baseline_scores[baseline].tasks[name].metrics[scored.metric] is not None
            tasks.append(spec.tasks[name].model_copy(update={} if comparable else {"metric": None}))
    pairing = Pairing(tasks, rows, predictions, {name: baselines[best][name] for name, best in strongest.items()})

    def by_language(names: list[str]) -> dict[str, Difference]:
        languages = dict.fromkeys(language for name in names for language in scores.tasks[name].languages)
        return {language: found for language in languages if (found := pairing.difference(names, None, [language]))}

    by_task = {
        name: TaskComparison(baseline=baseline, overall=found, languages=by_language([name]))
        for name, baseline in strongest.items()
        if (found := pairing.difference([name]))
    }
    overall = pairing.difference()
    return Comparison(overall=overall, languages=by_language(list(by_task)), tasks=by_task) if overall else None


def _verdict(split_name: str, scores: Scores, comparison: Comparison | None) -> str:
    if not any(task.rows for task in scores.tasks.values()):
        return f"No row of {split_name} has a gold label for a main task, so there is nothing to score."
    if comparison is None:
        return "There is no baseline to compare the model with."
    verdict = describe_difference(comparison.overall, "the model", comparison.title)
    if len(comparison.tasks) > 1:
        verdict += f" That is the mean over {len(comparison.tasks)} tasks."
    if comparison.overall.verdict != "worse":  # a good mean must not hide a loss
        tasks = [name for name, task in comparison.tasks.items() if task.overall.verdict == "worse"]
        languages = [language for language, found in comparison.languages.items() if found.verdict == "worse"]
        places = (("on the task", tasks), ("in the language", languages))
        losses = [f"{words}{'s' * (len(names) > 1)} {', '.join(names)}" for words, names in places if names]
        verdict += f" The model is worse {' and '.join(losses)}." if losses else ""
    return verdict
