import json

import numpy as np
from pytest import approx
from scipy import stats
from scipy.stats.contingency import crosstab
from sklearn.metrics import mutual_info_score

from qdgf_jax.evaluation.association import survey_questions

OPTIONS = ("a", "b", "c", "d")
SIDE = {"role": "auxiliary"}


def test_measures_equal_scipy_on_the_rows_that_have_both(make):
    gold, prediction = make.classes(OPTIONS, 2000)
    spec = make.spec(y={"options": OPTIONS}, side=SIDE | {"options": OPTIONS})
    rows = make.rows(y=gold, side=[None] * 500 + prediction.labels[500:], languages=["sv"] * 600 + ["en"] * 1400)
    column = survey_questions(spec, rows).columns["side"]
    assert column.languages == {"sv": 100, "en": 1400}
    found = column.associations["y"]
    y, side = ([OPTIONS.index(label) for label in labels[500:]] for labels in (gold, prediction.labels))
    assert (found.rows, found.pearson) == (1500, approx(stats.pearsonr(y, side).statistic))
    phi_squared = stats.chi2_contingency(crosstab(y, side).count).statistic / 1500
    assert found.cramers_v == approx(np.sqrt((phi_squared - 9 / 1499) / (3 - 9 / 1499)))
    assert found.main_explained == approx(mutual_info_score(y, side) / stats.entropy(np.bincount(y)), abs=0.005)


def test_noise_with_many_values_explains_nothing(make):
    noise = np.random.default_rng(0).integers(100, size=(2, 600))
    rows = make.rows(y=[OPTIONS[i % 4] for i in noise[0]], side=[f"v{i}" for i in noise[1]])
    found = survey_questions(make.spec(y={"options": OPTIONS}, side=SIDE), rows).columns["side"].associations["y"]
    assert mutual_info_score(noise[0] % 4, noise[1]) / np.log(4) > 0.15  # what an uncorrected measure claims
    assert found.main_explained < 0.03
    assert found.cramers_v < 0.12


def test_flags(make):
    random = np.random.default_rng(0)
    gold, languages = random.choice(OPTIONS, 400).tolist(), random.choice(["en", "de"], 400).tolist()
    columns = {
        "renamed": ([label.upper() for label in gold], "class", ["copy"]),
        "finer": ([f"{label}{row % 3}" for row, label in enumerate(gold)], "class", ["determines"]),
        "coarser": ([str(label < "c") for label in gold], "class", ["follows"]),
        "key": ([f"key{row}" for row in range(400)], "text", ["identifier"]),
        "number": ([float(row) for row in range(400)], "regression", ["identifier"]),
        "measured": (random.normal(size=400).tolist(), "regression", []),
        "rare": (gold[:5] + [None] * 395, "class", ["nearly empty"]),
        "empty": ([None] * 400, "class", ["nearly empty"]),
        "same": (["x"] * 400, "class", ["constant"]),
        "site": ([f"{language}{row % 2}" for row, language in enumerate(languages)], "class", ["language"]),
        "sets": ([("x",), ("x", "y")] * 200, "multilabel", []),
        "tagged": ([("N",), ("N", "V")] * 200, "tags", []),
    }
    spec = make.spec(y={"options": OPTIONS}, **{name: SIDE | {"type": column[1]} for name, column in columns.items()})
    rows = make.rows(y=gold, languages=languages, **{name: column[0] for name, column in columns.items()})
    survey = json.loads(json.dumps(survey_questions(spec, rows).to_json(), allow_nan=False))
    found = {name: [flag["kind"] for flag in column["flags"]] for name, column in survey["columns"].items()}
    assert found == {name: column[2] for name, column in columns.items()}
