"""The report as one page, with no script and nothing to fetch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files

from qdgf_jax.data.spec import Spec
from qdgf_jax.evaluation.metrics import format_value
from qdgf_jax.evaluation.results import Results
from qdgf_jax.evaluation.scores import TaskScores
from qdgf_jax.reports import score_tables
from qdgf_jax.reports.charts import Chart
from qdgf_jax.reports.curves import learning_curves
from qdgf_jax.reports.tables import Table

FEW_CLASSES = 15  # with more, the class table and the matrix are folded away
MOST_MATRIX_CLASSES = 80
DEV_NOTE = "Dev chooses the checkpoint and the calibration, so its scores flatter the model a little."

Block = str | Table | Chart  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def render_report(
    *,
    spec: Spec | None = None,
    results: Sequence[Results] = (),
    history: Sequence[Mapping[str, float]] = (),
    facts: Mapping[str, str] | None = None,
    sections: Sequence[Section] = (),
    title: str = "qdgf report",
) -> str:
    """The verdicts and `sections` come first, then the curves, each split's tasks, and the facts of the run."""
    parts = [(f"Summary of {split.split}", _summary(split)) for split in results]
    parts += [(section.title, _blocks(section.blocks)) for section in sections]
    parts.append(("Training", _side_by_side(learning_curves(spec, history), "charts")))
    for split in results:
        for name, task in split.tasks.items():
            question = spec.tasks[name].question if spec else None
            parts.append((f"{name} on {split.split}", _blocks([question]) + _task(split, name) if task.rows else ""))
    listed = "".join(f"<dt>{escape(name)}</dt><dd>{escape(str(fact))}</dd>" for name, fact in (facts or {}).items())
    parts.append(("About this run", listed and f"<dl>{listed}</dl>"))
    shown = [(escape(heading), body) for heading, body in parts if body]
    links = " ".join(f'<a href="#part{number}">{heading}</a>' for number, (heading, _) in enumerate(shown))
    main = "".join(
        f'<section id="part{number}"><h2>{heading}</h2>\n{body}</section>\n'
        for number, (heading, body) in enumerate(shown)
    )
    style = files("qdgf_jax.reports").joinpath("report.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{escape(title)}</title><style>{style}</style></head>\n"
        f"<body><header><h1>{escape(title)}</h1><nav>{links}</nav></header>\n<main>{main}</main></body></html>\n"
    )


def _blocks(blocks: Iterable[Block | None]) -> str:
    return "".join(f"<p>{escape(x)}</p>\n" if isinstance(x, str) else x.to_html() for x in blocks if x is not None)


def _side_by_side(blocks: Iterable[Block | None], style: str = "beside") -> str:
    inner = _blocks(blocks)
    return inner and f'<div class="{style}">{inner}</div>\n'


def _folded(summary: str, block: Block | None) -> str:
    return f"<details><summary>{escape(summary)}</summary>{_blocks([block])}</details>\n"


def _summary(results: Results) -> str:
    tone = results.comparison.overall.verdict if results.comparison else "unclear"
    note = f'<p class="note">{DEV_NOTE}</p>' if results.split == "dev" else ""
    tables = _side_by_side([score_tables.overview_table(results), score_tables.language_mean_table(results)])
    return f'<p class="verdict {tone}">{escape(results.verdict)}</p>{note}{tables}'


def _task(results: Results, name: str) -> str:
    task = results.tasks[name]
    size = sum(scores.f1 is not None for scores in task.classes.values())
    classes = score_tables.class_table(results, name, most=FEW_CLASSES)
    matrix = score_tables.confusion_matrix(task, name) if task.confusion and size <= MOST_MATRIX_CLASSES else None
    html = _blocks(score_tables.group_tables(results, name, wide=True))
    if size <= FEW_CLASSES:
        html += _side_by_side([classes, matrix])
    else:
        html += _side_by_side([classes, score_tables.confusions_table(task, name)])
        html += _folded(f"All {size} classes", score_tables.class_table(results, name))
        html += _folded("Confusion matrix", matrix) if matrix else ""
    html += _side_by_side([score_tables.metric_table(results, name), _calibration_chart(task, name)])
    return html + _blocks([score_tables.mistake_table(results, name)])


def _calibration_chart(task: TaskScores, name: str) -> Chart | None:
    if not task.reliability:
        return None
    error = format_value("calibration_error", task.metrics["calibration_error"])
    outcome = "an option applies" if task.type == "multilabel" else "an answer is right"
    note = f"How often {outcome}, by its probability. The diagonal is ideal; the mean gap is {error} points."
    points = [(group.confidence, group.accuracy) for group in task.reliability]
    return Chart(f"{name}: calibration", "probability", {"model": points}, note, diagonal=True)
