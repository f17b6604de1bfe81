import json

import numpy as np

from qdgf_jax.data.rows import Prediction
from qdgf_jax.evaluation.results import Results, assess

TASK = {"options": ("a", "b")}


def answers(right):
    return {"y": Prediction(["a" if hit else "b" for hit in right])}


def test_results_survive_json_with_the_model_on_top(make):
    gold, prediction = make.classes(("a", "b"), 200)
    baselines = {"majority": answers([1] * 200), "tfidf": answers([0] * 200)}
    results = assess(make.spec(y=TASK), "test", make.rows(y=gold), {"y": prediction}, baselines)
    stored = json.loads(json.dumps(results.to_json(), allow_nan=False))
    assert Results.from_json(stored) == results
    assert stored["tasks"]["y"]["accuracy"] == np.mean(np.array(gold) == prediction.labels)
    assert stored["baselines"]["majority"]["tasks"]["y"]["accuracy"] == gold.count("a") / 200
    assert stored["verdict"].startswith("The model beats TF-IDF")


def test_the_verdict_names_a_loss_that_the_mean_hides(make):
    rows = make.rows(y=["a"] * 240, languages=["en"] * 200 + ["sv"] * 40)
    ours, theirs = answers([1] * 200 + [0] * 40), answers([0] * 200 + [1] * 40)
    spec = make.spec(y=TASK)
    assert assess(spec, "dev", rows, ours, {"tfidf": theirs}).verdict.endswith("The model is worse in the language sv.")
    assert assess(spec, "dev", rows, theirs, {"tfidf": ours}).verdict.startswith("The model is worse than TF-IDF")


def test_the_verdict_says_when_there_is_none(make):
    spec, ours, baselines = make.spec(y=TASK), answers([1, 1]), {"tfidf": answers([0, 0])}
    assert "too few rows (2)" in assess(spec, "dev", make.rows(y=["a", "a"]), ours, baselines).verdict
    assert "nothing to score" in assess(spec, "dev", make.rows(y=[None, None]), ours, baselines).verdict
    assert "no baseline" in assess(spec, "dev", make.rows(y=["a", "a"]), ours, {}).verdict


def test_a_metric_that_the_baseline_lacks_gives_way_to_accuracy(make):
    gold, prediction = make.classes(("a", "b"), 50)
    spec = make.spec(y=TASK | {"metric": "cross_entropy"})
    results = assess(spec, "dev", make.rows(y=gold), {"y": prediction}, {"tfidf": answers([1] * 50)})
    assert (results.tasks["y"].metric, results.comparison.overall.metric) == ("cross_entropy", "accuracy")


def test_errors_are_ranked_by_confidence_and_cut_short(make):
    rows = make.rows(y=["b", "a", "b", None], texts=["short", "right", "long\n" * 500, "unlabelled"])
    prediction = Prediction(["a"] * 4, np.array([[0.6, 0.4], [0.99, 0.01], [0.9, 0.1], [1, 0]]))
    errors = assess(make.spec(y=TASK), "dev", rows, {"y": prediction}, {}).errors["y"]
    assert [(e.id, e.gold, e.predicted, e.probability) for e in errors] == [
        ("row2", "b", "a", 0.9),
        ("row0", "b", "a", 0.6),
    ]
    assert len(errors[0].text) == 200
