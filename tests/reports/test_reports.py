import io
import math

import numpy as np
import pytest
from bs4 import BeautifulSoup
from rich.console import Console

from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import Data, Spec, Task
from qdgf_jax.evaluation.association import survey_questions
from qdgf_jax.evaluation.baselines import baseline_predictions
from qdgf_jax.evaluation.results import Results, assess
from qdgf_jax.reports.html import Section, render_report
from qdgf_jax.reports.questions import print_questions
from qdgf_jax.reports.tables import Table
from qdgf_jax.reports.terminal import print_results

MARKUP = '"><img src=x>[/b]'


def spec_of(*tasks):
    tasks = [Task(**{"column": task["name"], "role": "main", **task}) for task in tasks]
    return Spec(data=Data(text=("text",), path="rows.csv"), tasks={task.name: task for task in tasks})


def rows_of(labels, *, text="some words", language="de"):
    count = len(next(iter(labels.values())))
    languages = [language if row % 4 == 0 else "en" for row in range(count)]
    return Rows([(text,)] * count, languages, [text] * count, labels, words=[("some", "words")] * count)


def assessed(spec, rows, predictions):
    results = assess(spec, "dev", rows, predictions, baseline_predictions(spec, rows, [rows])[0])
    return Results.from_json(results.to_json())


def printed(show, what):
    console = Console(file=io.StringIO(), width=120)
    show(what, console)
    return console.file.getvalue()


def parsed(**arguments):
    return BeautifulSoup(render_report(**arguments), "html.parser")


def table_under(page, caption):
    return [[cell.text for cell in row("td")] for row in page.find("figcaption", string=caption).parent.tbody("tr")]


def test_the_page_shows_the_scores_and_keeps_users_text_as_text():
    spec = spec_of({"name": MARKUP, "options": ("a", MARKUP), "question": MARKUP})
    rows = rows_of({MARKUP: ["a"] * 30 + [MARKUP] * 10}, text=MARKUP, language=MARKUP)
    labels = ["a"] * 32 + [MARKUP] * 8
    results = assessed(spec, rows, {MARKUP: Prediction(labels, np.array([[0.8, 0.2]] * 32 + [[0.1, 0.9]] * 8))})
    dev = {f"dev/{key}": value for key, value in results.scalars().items()}
    history = [{"step": 1, "epoch": 1.0, "loss": 1.0, f"loss/{MARKUP}": 1.0, "loss/side": 2.0, **dev}]
    sections = [Section(MARKUP, [MARKUP, Table(MARKUP, [MARKUP], [[MARKUP]])])]
    page = parsed(
        spec=spec, results=[results], history=history, facts={MARKUP: MARKUP}, sections=sections, title=MARKUP
    )
    assert not page.select("img, script, link, [src], [href]:not([href^='#'])")
    assert page.select_one(".verdict").text == results.verdict
    overview = table_under(page, "Scores on dev")[0]
    assert (overview[:4], overview[5:8]) == ([MARKUP, "accuracy", "40", "95.0"], ["75.0", "75.0", "+20.0"])
    assert table_under(page, f"{MARKUP}: confusion") == [["a", "30", ""], [MARKUP, "2", "8"]]
    assert table_under(page, f"{MARKUP}: most confident errors")[0][2:] == [MARKUP, "a", "0.800"]
    legend = page.find("figcaption", string=f"{MARKUP}: dev accuracy").parent.select(".legend span")
    assert [entry.text for entry in legend] == ["all", MARKUP, "en"]
    shown = printed(print_results, results)
    assert all(text in shown for text in (MARKUP, "95.0", "The model beats TF-IDF"))


@pytest.mark.parametrize(
    ("task", "right", "wrong", "metric", "described"),
    [
        ({"type": "multilabel", "options": ("a", "b")}, ("a", "b"), (), "micro-F1", "(none)"),
        ({"type": "regression"}, 1.0, 2.5, "Pearson r", "2.5"),
        ({"type": "distribution", "options": ("a", "b")}, (1.0, 0.0), (0.25, 0.75), "cross-entropy", "a 0.25, b 0.75"),
        ({"type": "text"}, "180", "200", "exact match", "200"),
        ({"type": "tags", "options": ("N", "V")}, ("N", "V"), ("N", "N"), "accuracy", "words/N"),
        ({"type": "spans", "options": ("O", "B-X")}, ("O", "B-X"), ("O", "O"), "span F1", "words/O"),
    ],
)
def test_every_task_type_is_reported(task, right, wrong, metric, described):
    spec = spec_of({"name": "y", **task}, {"name": "unlabelled", "options": ("a", "b")})
    rows = rows_of({"y": [right, right, wrong, right, None]})
    predictions = {"y": Prediction([right, wrong, wrong, None, right]), "unlabelled": Prediction(["a"] * 5)}
    results = assessed(spec, rows, predictions)
    page = parsed(spec=spec, results=[results])
    assert table_under(page, "Scores on dev")[0][:3] == ["y", metric, "4"]
    assert [error[3] for error in table_under(page, "y: largest errors")] == [described]
    assert metric in printed(print_results, results)


@pytest.mark.parametrize(("size", "matrices"), [(60, 1), (300, 0)])
def test_many_classes_keep_the_page_small(size, matrices):
    options = [f"class_{number}" for number in range(size)]
    spec, rows = spec_of({"name": "y", "options": options}), rows_of({"y": options * 2})
    results = assess(spec, "test", rows, {"y": Prediction(options + options[::-1])}, {})
    html = render_report(spec=spec, results=[results])
    assert (html.count('class="matrix'), len(html) < 120_000) == (matrices, True)
    assert f"the 10 weakest of {size} classes" in printed(print_results, results)


def test_a_long_pretraining_history_is_thinned_and_skips_what_is_not_finite():
    history = [{"step": step, "loss": 1 / step, "learning_rate": 3e-4} for step in range(1, 5001)]
    page = parsed(history=[*history, {"step": 5001, "loss": math.nan}, {"step": 5001, "dev/loss": 0.5}])
    train, dev, rate = (np.array([p.split(",") for p in line["points"].split()], float) for line in page("polyline"))
    assert (len(train), len(dev)) == (200, 1)
    assert train[0, 1] < train[-1, 1]  # a falling loss runs down the page
    assert np.ptp(rate[:, 1]) == 0
    assert [heading.text for heading in page("h2")] == ["Training"]


def test_the_survey_prints_coverage_associations_and_flags():
    main, side = {"name": "y", "options": ("a", "b")}, {"name": MARKUP, "role": "auxiliary", "options": ("p", "q")}
    rows = rows_of({"y": ["a", "a", "b"] * 20, MARKUP: ["p", "p", "q"] * 10 + [None] * 30})
    shown = printed(print_questions, survey_questions(spec_of(main, side), rows))
    assert all(text in shown for text in ("50%", "1.00", f"{MARKUP} is a copy of y"))
    assert "no side column" in printed(print_questions, survey_questions(spec_of(main), rows))
