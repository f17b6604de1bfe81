import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from qdgf_jax.data.rows import Rows
from qdgf_jax.evaluation.baselines import baseline_predictions
from qdgf_jax.evaluation.scores import score

TEXTS = ["sweet cake", "sweet pie", "salty soup"] * 10


def test_tfidf_is_the_documented_model_with_a_vocabulary_from_all_training_rows(make):
    random = np.random.default_rng(0)
    fields = [tuple(" ".join(f"w{i}" for i in part) for part in row) for row in random.integers(25, size=(160, 2, 4))]
    gold = [None if row % 3 == 0 else str(random.choice(["1", "no", "null"])) for row in range(160)]
    rows = Rows(fields, ["en"] * 160, [None] * 160, {"y": gold})
    spec = make.spec(y={"options": ("1", "no", "null")})
    (found,) = baseline_predictions(spec, rows.take(range(100)), [rows.take(range(100, 160))])
    texts, kept = [" ".join(row) for row in fields], [row for row in range(100) if gold[row]]
    features = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2).fit(texts[:100]).transform(texts)
    model = LinearSVC(random_state=0).fit(features[kept], [gold[row] for row in kept])
    assert found["tfidf"]["y"].labels == model.predict(features[100:]).tolist()


@pytest.mark.parametrize(
    ("task", "sweet", "salty", "constant"),
    [
        ({"options": ("x", "y")}, "y", "x", "y"),
        ({"type": "text"}, "180", "90", "180"),
        ({"type": "multilabel", "options": ("x", "y", "never")}, ("x",), ("y",), ("x",)),
        ({"type": "regression"}, 3.0, 0.0, 2.0),
        ({"type": "distribution", "options": ("x", "y")}, (0.75, 0.25), (0.0, 1.0), (0.5, 0.5)),
    ],
)
def test_the_linear_model_beats_the_constant_one(make, task, sweet, salty, constant):
    spec, rows = make.spec(y=task), make.rows(y=[sweet, sweet, salty] * 10, texts=TEXTS)
    found, nothing = baseline_predictions(spec, rows, [rows, rows.take([])])
    assert set(found["majority"]["y"].labels) == {constant}
    linear, majority = (score(spec, rows, found[name], intervals=False).selection for name in ("tfidf", "majority"))
    assert linear > majority + 0.1
    assert nothing["tfidf"]["y"].labels == []


def test_with_one_label_tfidf_is_the_majority(make):
    rows = make.rows(y=["x"] * 30, texts=TEXTS)
    (found,) = baseline_predictions(make.spec(y={"options": ("x", "y")}), rows, [rows])
    assert found["tfidf"]["y"].labels == ["x"] * 30


@pytest.mark.parametrize(("texts", "gold"), [(["one"], ["x"]), (["!", "?", "one"], ["x", "x", "y"])])
def test_without_a_repeated_word_the_majority_is_not_passed_off_as_tfidf(make, texts, gold):
    rows = make.rows(y=gold, texts=texts)
    (found,) = baseline_predictions(make.spec(y={"options": ("x", "y")}), rows, [rows])
    assert list(found) == ["majority"] and found["majority"]["y"].labels == ["x"] * len(gold)


def test_words_get_their_commonest_tag(make):
    spec = make.spec(y={"type": "spans", "options": ("O", "B-LOC")})
    train = make.rows(y=[("O", "O", "B-LOC")], words=[("fly", "to", "Oslo")])
    (found,) = baseline_predictions(spec, train, [make.rows(y=[None, None], words=[("oslo", "today"), None])])
    assert found["lookup"]["y"].labels == [("B-LOC", "O"), None]
    assert found["majority"]["y"].labels == [("O", "O"), None]
