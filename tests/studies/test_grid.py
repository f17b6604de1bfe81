import csv
import json
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import accuracy_score, f1_score

import qdgf_jax
from qdgf_jax.errors import UserError
from qdgf_jax.gin_files import find_gin_file
from qdgf_jax.preview import preview
from qdgf_jax.studies.files import Comparison, load_study
from qdgf_jax.studies.study import run_study
from qdgf_jax.trained import TrainedModel

SHIPPED = sorted((Path(__file__).parents[2] / "tasks" / "studies").glob("*.toml"))
STUDY = """
title = "<b>Side</b> questions"
spec = "foods.toml"
seeds = [0, 1]
equal_steps = true
[pretraining]
data = "foods.csv"
text = "text"
settings = { Training.steps = 1 }
[language_groups]
both = ["en", "de"]
[protocols.scarce]
Mixing.main_labels = 40
[questions]
"=food" = ["food"]
[variants]
main = { gin = "variants/main_only.gin" }
asking = { pretrained = true, seeds = [0] }
"""


@pytest.fixture(scope="module")
def study(table, quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    table(folder, "foods", {"kind": "main", "food": "auxiliary", "noise": "auxiliary"})
    (folder / "study.toml").write_text(STUDY)
    run_study(folder / "study.toml", folder / "out", bindings=quick)
    return folder


def read_table(out, words):
    [path] = (out / "tables").glob(f"*-{words}*.csv")
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def runs_of(out, variant):
    return [qdgf_jax.load(path) for path in sorted(out.glob(f"runs/scarce/*/{variant}/seed-*"))]


def gold_and_predicted(model, split):
    rows = model.dataset().splits[split]
    return rows.labels["kind"], [row["kind"] for row in model.predict([{"text": x} for (x,) in rows.texts])], rows


def test_tables_equal_scikit_learn_on_the_runs_own_predictions(study):
    out = study / "out"
    mains = [gold_and_predicted(model, "dev") for model in runs_of(out, "main")]
    [(gold, asked, rows)] = [gold_and_predicted(model, "dev") for model in runs_of(out, "asking-food")]
    accuracies = [100 * accuracy_score(gold, given) for _, given, _ in mains]
    main, asking = read_table(out, "kind-accuracy")
    assert main["weighted accuracy"] == f"{fmean(accuracies):.1f}"
    assert main["weighted accuracy detail"] == f"±{stdev(accuracies):.1f}"
    assert asking["macro-F1"] == f"{100 * f1_score(gold, asked, average='macro'):.1f}"
    german = [a == b for a, b, language in zip(gold, asked, rows.languages, strict=True) if language == "de"]
    assert asking["de"] == f"{100 * fmean(german):.1f}"

    rarest = read_table(out, "kind-f1")[1]
    assert gold.count(rarest["class"]) == min(map(gold.count, set(gold)))
    assert rarest["all"] == f"{100 * f1_score(gold, asked, labels=[rarest['class']], average='macro'):.1f}"
    [gain] = read_table(out, "kind-gain-over-main")
    assert float(gain["accuracy"]) == pytest.approx(100 * accuracy_score(gold, asked) - fmean(accuracies), abs=0.06)
    assert gain["both"] == gain["accuracy"] and " to " in gain["accuracy detail"]
    assert "asking, =food" in (out / "report.md").read_text("utf-8")
    assert "&lt;b&gt;Side" in (out / "report.html").read_text("utf-8")


def test_variants_take_equal_steps_from_the_model_that_they_ask_for(study, quick):
    out = study / "out"
    main, asking = runs_of(out, "main")[0], runs_of(out, "asking-food")[0]
    assert main.settings.training == asking.settings.training
    assert [int(line["steps"]) for line in read_table(out, "summary")] == [main.settings.training.steps] * 2
    assert main.settings.training.steps >= 8  # 160 rows in batches of about 16; the main labels alone would fill 3
    assert main.settings.model.name == quick["Model.name"]
    assert Path(asking.settings.model.name).parent == out / "pretrained"
    assert not list(out.rglob("checkpoints"))


def test_a_finished_study_neither_trains_nor_predicts_twice(study, quick, qdgf, monkeypatch):
    out, predicted, answers = study / "out", [], TrainedModel.raw_answers
    monkeypatch.setattr(TrainedModel, "raw_answers", lambda model, rows: predicted.append(1) or answers(model, rows))
    written = {path: path.stat().st_mtime_ns for path in out.rglob("*.safetensors")}
    command = ["study", study / "study.toml", "--out", out, *(f"--gin.{key}={x}" for key, x in quick.items())]
    assert not list(out.rglob("test.json"))
    for split, count in (("test", 3), ("test", 3), ("dev", 3)):
        status, output, _ = qdgf(*command, "--split", split)
        assert (status, len(predicted)) == (0, count) and f"{split} rows" in output
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert not list((out / "tables").glob("*test*"))

    status, _, messages = qdgf(*command, "--max-length", 24)
    assert status == 2 and "Model.max_length was 16, now 24" in messages


def test_without_weights_a_run_still_counts_as_finished(study, quick, tmp_path):
    file = study / "light.toml"
    file.write_text('spec = "foods.toml"\nkeep_weights = false\n[variants.main]\ngin = "variants/main_only.gin"')
    first = run_study(file, tmp_path, bindings=quick)
    assert not list(tmp_path.rglob("*.safetensors"))
    assert run_study(file, tmp_path, bindings=quick) == first
    with pytest.raises(UserError, match="were not kept"):
        run_study(file, tmp_path, split="test", bindings=quick)


CONTINUED = """
spec = "foods.toml"
keep_weights = false
[protocols.first]
Mixing.languages = ["en"]
Optimizer.learning_rate = 2e-2
[protocols.second]
after = "first"
Mixing.languages = ["de"]
Optimizer.learning_rate = 1e-12
[variants.baseline]
gin = "variants/baseline.gin"
"""


def test_a_protocol_goes_on_from_the_same_model_of_an_earlier_one(table, quick, tmp_path):
    table(tmp_path, "foods", {"kind": "main", "food": "main"})
    (tmp_path / "study.toml").write_text(CONTINUED)
    quick = {key: x for key, x in quick.items() if key != "Optimizer.learning_rate"}  # it would win over the file's
    run_study(tmp_path / "study.toml", tmp_path / "out", bindings=quick)
    [first], [second] = (list(tmp_path.glob(f"out/runs/{name}/*/baseline/seed-0")) for name in ("first", "second"))
    # At that rate nothing is learnt, so the answers are those of the models that it started from.
    before, after = (json.loads((run / "answers" / "dev.json").read_text()) for run in (first, second))
    assert {task: x["labels"] for task, x in after.items()} == {task: x["labels"] for task, x in before.items()}
    assert not list(second.rglob("*.safetensors"))

    bindings = {**quick, "Model.name": str(first), "Optimizer.learning_rate": 1e-12}
    with pytest.raises(UserError, match="holds a model for each main task"):
        qdgf_jax.train(tmp_path / "foods.toml", tmp_path / "joint", bindings=bindings)
    bindings |= {"Training.separate_models": True, "Mixing.main_tasks": ["food"]}
    model = qdgf_jax.train(tmp_path / "foods.toml", tmp_path / "food", bindings=bindings)
    assert preview(model.dataset(), bindings).tokens
    [kind, food], [continued] = (
        [load_file(path) for path in sorted(run.rglob("*.safetensors"))] for run in (first, tmp_path / "food")
    )
    assert all(np.allclose(continued[name], food[name], atol=1e-6) for name in food)
    assert not all(np.allclose(continued[name], kind[name], atol=1e-6) for name in kind)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("seed = [1]\n[variants.a]", "no key 'seed'. Did you mean 'seeds'"),
        ("baseline = 'Jiont'\n[variants.Joint]", "Did you mean 'Joint'"),
        ("[variants.a]\npretrained = true", "needs a .pretraining. table"),
        ("[variants.a]\nsettings.Training.epoch = 2", "`variants.a.settings`: There is no setting Training.epoch"),
        ("[variants.a]\n[protocols.p]\nTraining.seed = 2", "`protocols.p`: a study sets .* its key `seeds`"),
        ("[variants.a]\n[protocols.p]\nafter = 'q'\n[protocols.q]", "'p' comes `after` one that does not stand above"),
        ("[variants.a]\ngin = 'none.gin'", "no gin file none.gin"),
        ("[variants.'a*']\n[variants.A]", "would share the folder 'a'"),
        ("[variants.a]\n[variants.b]\nsettings.Mixing.questions = ['fod']", "'b': Mixing.questions names 'fod'"),
        ("[variants.a]\n[variants.b]\nsettings.Mixing.evaluation_rows = 5", "cannot be compared"),
        ("[variants.a]\n[language_groups]\nfew = ['sv']", "'few' names 'sv'"),
        ("[variants", "not valid TOML"),
        ("", "`variants`: field required"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(lines, message, study, quick, tmp_path):
    (tmp_path / "study.toml").write_text(f"spec = {json.dumps(str(study / 'foods.toml'))}\n{lines}")
    with pytest.raises(UserError, match=message):
        run_study(tmp_path / "study.toml", tmp_path / "out", bindings=quick)
    assert not (tmp_path / "out" / "runs").exists()


def test_a_folder_of_other_files_is_left_alone(study, quick):
    with pytest.raises(UserError, match="new or empty folder"):
        run_study(study / "study.toml", study, bindings=quick)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_studies_name_files_and_questions_that_exist(path):
    from qdgf_jax.data.spec import load_spec

    found = load_study(path)
    if isinstance(found, Comparison):
        tasks = load_spec(path.parent / found.spec).tasks
        assert all(find_gin_file(name, [path.parent]) for variant in found.variants.values() for name in variant.gin)
        assert all(tasks[name].role == "auxiliary" for subset in found.questions.values() for name in subset or ())
    else:
        assert all(load_spec(path.parent / source.spec).main_tasks for source in found.datasets.values())
