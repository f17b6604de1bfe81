"""Learning curves from a run's history."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from qdgf_jax.data.spec import Spec
from qdgf_jax.evaluation.metrics import METRICS, choose_metric
from qdgf_jax.reports.charts import Chart, Points


def learning_curves(spec: Spec | None, history: Sequence[Mapping[str, float]]) -> list[Chart]:
    """A record has `step` and `epoch`, and training figures or `dev/` and the keys of `Scores.scalars`."""
    axis = "epoch" if all("epoch" in record for record in history) else "step"
    series: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for record in history:
        for key, value in record.items():
            series[key].append((record[axis], value))

    def named(**keys: str) -> dict[str, Points]:
        return {name: series[key] for name, key in keys.items() if key in series}

    def under(prefix: str) -> dict[str, Points]:
        return {key.removeprefix(prefix): points for key, points in series.items() if key.startswith(prefix)}

    charts = [Chart("Loss" if "dev/loss" in series else "Training loss", axis, named(train="loss", dev="dev/loss"))]
    if len(by_task := under("loss/")) > 1:
        charts.append(Chart("Training loss by task", axis, by_task))
    tasks = spec.main_tasks if spec else ()
    if len(tasks) > 1:
        charts.append(Chart("Dev score that selects the checkpoint", axis, named(dev="dev/selection")))
    metrics = {task.name: choose_metric(task) for task in tasks}
    languages = sorted({language for task, name in metrics.items() for language in under(f"dev/{task}/{name}/")})
    for task, name in metrics.items():
        key, scale = f"dev/{task}/{name}", 100 if METRICS[name].percent else 1
        lines = named(all=key)
        if len(own := under(f"{key}/")) > 1:  # every chart lists every language, so each keeps one colour
            lines |= {language: own.get(language, []) for language in languages}
        scaled = {line: [(x, scale * y) for x, y in points if y is not None] for line, points in lines.items()}
        charts.append(Chart(f"{task}: dev {METRICS[name].title}", axis, scaled))
    charts.append(Chart("Learning rate", axis, named(rate="learning_rate")))
    charts.append(Chart("Rows per second", axis, named(speed="rows_per_second")))
    return [chart for chart in charts if chart.lines]
