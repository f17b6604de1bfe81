"""The commands as a user runs them, on the demo table and a tiny model."""

import csv
import json
import shutil
import subprocess
import sys
import tomllib

import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import accuracy_score, f1_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import qdgf_jax

MAIN = ("course", "meat", "method")


@pytest.fixture(scope="module")
def table(demo_spec):
    return demo_spec.with_name(tomllib.loads(demo_spec.read_text())["data"]["path"])


@pytest.fixture(scope="module")
def rows(table):
    return list(csv.DictReader(table.read_text("utf-8").splitlines()))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_model_learns_its_training_rows(trained):
    results = trained.evaluate("train").to_json()
    for task in MAIN:
        assert results["tasks"][task]["accuracy"] > results["baselines"]["majority"]["tasks"][task]["accuracy"] + 0.15


def test_predict_gives_each_row_its_labels_and_probabilities_and_evaluate_agrees(qdgf, trained, table, rows):
    status, output, _ = qdgf("predict", trained.run.path, table)
    lines = [json.loads(line) for line in output.splitlines()]
    assert status == 0 and [line["id"] for line in lines] == [row["id"] for row in rows]
    assert set(lines[0]) == {"id", *MAIN, *(f"{task}_probabilities" for task in MAIN)}

    scores = json.loads(qdgf("evaluate", trained.run.path, "--json")[1])["tasks"]
    for task in MAIN:
        for line in lines:
            probabilities = line[f"{task}_probabilities"]
            assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)
            assert line[task] == max(probabilities, key=probabilities.get)
        pairs = [(row[task], line[task]) for row, line in zip(rows, lines, strict=True) if row["split"] == "test"]
        gold, predicted = zip(*(pair for pair in pairs if pair[0]), strict=True)
        assert scores[task]["accuracy"] == pytest.approx(accuracy_score(gold, predicted))
        assert scores[task]["macro_f1"] == pytest.approx(f1_score(gold, predicted, average="macro"))
        assert set(scores[task]["languages"]) == {"en", "de", "nl", "fr", "it", "sv"}


def test_the_api_takes_dicts_arrow_tables_and_data_frames_with_only_the_text(trained, rows):
    texts = [{"title": row["title"], "instructions": row["instructions"]} for row in rows[:5]]
    expected = trained.predict(texts)
    assert len(expected) == 5 and trained.predict([]) == []
    assert trained.predict(pa.Table.from_pylist(texts)) == trained.predict(pd.DataFrame(texts)) == expected


def test_an_empty_text_gets_no_label(trained):
    empty, filled = trained.predict([{"title": " ", "instructions": None}, {"title": "Soup", "instructions": None}])
    assert empty["course"] is None and filled["course"] is not None
    assert trained.predict([{"title": "", "instructions": ""}])[0]["meat"] is None


def test_the_kept_weights_are_those_of_the_best_dev_score(trained):
    events = EventAccumulator(str(trained.run.path / "tensorboard")).Reload()
    wanted = {"loss/course", "loss/protein", "dev/meat/accuracy/de", "learning_rate", "rows_per_second"}
    assert wanted <= set(events.Tags()["scalars"])
    scores = [event.value for event in events.Scalars("dev/selection")]
    assert len(scores) == 8 and len(set(scores)) > 1
    assert trained.evaluate("dev").selection == pytest.approx(max(scores))


def test_a_moved_run_predicts_without_its_data_or_its_model(tiny_t5, demo_spec, table, rows, tmp_path):
    work = tmp_path / "work"
    shutil.copytree(demo_spec.parent, work)
    shutil.copytree(tiny_t5, work / "model")
    model = qdgf_jax.train(work / demo_spec.name, work / "run", model=work / "model", epochs=0.2, max_length=64)
    expected = model.predict(rows[:3])
    shutil.move(work / "run", tmp_path / "moved")
    shutil.rmtree(work)
    moved = qdgf_jax.load(tmp_path / "moved")
    assert moved.predict(rows[:3]) == expected
    assert moved.evaluate(data=table).rows == len(rows)


def test_a_run_is_a_model_to_train_from(trained, demo_spec, tmp_path):
    bindings = {"Optimizer.learning_rate": 1e-9, "Model.dtype": "float32", "Model.dropout": 0.0}
    again = qdgf_jax.train(demo_spec, tmp_path, model=trained.run.path, epochs=0.1, max_length=64, bindings=bindings)
    assert again.results["dev"].selection == pytest.approx(trained.results["dev"].selection)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (("spec", 'path = "', 'path = "absent-'), [], "absent-"),
        (("spec", '"instructions"', '"instruction"'), [], "instruction"),
        (("table", ",dessert,", ",desert,"), [], "desert"),
        (("table", None, None), [], "row"),
        (None, ["--model", "./no/such/model"], "./no/such/model"),
        (None, ["--gin.Training.epoch=2"], "Training.epochs"),
        (None, ["--gin.Questions.layout=papers"], "Questions.layout is 'papers'"),
        (None, ["--gin.Questions.chain=['mead']"], "mead"),
        (None, ["--gin_file", "absent.gin"], "absent.gin"),
        (None, ["--epochs", "0"], "Training.epochs"),
        (None, ["--out", "bucket://name/run"], "must start with gs://"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(
    qdgf, tiny_t5, demo_spec, table, tmp_path, change, options, message
):
    shutil.copytree(demo_spec.parent, tmp_path / "data")
    spec = tmp_path / "data" / demo_spec.name
    if change:
        which, old, new = change
        path = spec if which == "spec" else spec.with_name(table.name)
        text = path.read_text("utf-8")
        path.write_text(text.replace(old, new) if old else text.splitlines()[0] + "\n", "utf-8")
    status, output, messages = qdgf("train", spec, "--out", tmp_path / "run", "--model", tiny_t5, *options)
    assert (status, output) == (2, "")
    assert messages.count("Error:") == 1 and message in messages.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_folder_with_anything_else_is_left_alone(qdgf, trained, tiny_t5, demo_spec, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for folder, message in ((trained.run.path, "Training.epochs was 8"), (tmp_path, "is not a run")):
        before = snapshot(folder)
        status, _, messages = qdgf("train", demo_spec, "--out", folder, "--model", tiny_t5, "--max-length", 64)
        assert status == 2 and message in messages
        assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", lambda data: data.replace(b'"format": 1', b'"format": 99'), "newer qdgf"),
        ("run.json", lambda data: data[:50], "damaged"),
        ("memo.json", lambda data: b"", "damaged"),
        ("calibration.json", lambda data: b'{"tasks": 3}', "damaged"),
        ("model/weights.safetensors", lambda data: data[:-100], "damaged"),
        ("model/spiece.model", lambda data: data[:100], "damaged"),
    ],
)
def test_a_damaged_or_newer_run_is_named(qdgf, trained, table, tmp_path, name, damage, message):
    run = shutil.copytree(trained.run.path, tmp_path / "run")
    (run / name).write_bytes(damage((run / name).read_bytes()))
    status, output, messages = qdgf("predict", run, table)
    assert (status, output) == (2, "") and message in messages


def test_check_counts_rows_and_shows_a_prompt_or_says_why_not(qdgf, tiny_t5, demo_spec, rows):
    status, output, _ = qdgf("check", demo_spec, "--model", tiny_t5, "--max-length", 16)
    assert status == 0 and f"{len(rows)} rows" in output
    assert "Decoder: course →" in output and "cut at 16" in output and "GB of memory" in output
    status, output, _ = qdgf("check", demo_spec, "--model", "./no/such/model")
    assert status == 0 and "token figures are left out" in output


def test_pretraining_lowers_held_out_loss_and_gives_a_model(qdgf, tiny_t5, table, demo_spec, tmp_path):
    options = "--model", tiny_t5, "--max-length", 64, "--gin.Optimizer.learning_rate=0.02"
    assert qdgf("pretrain", table, "--text", "title,instructions", "--out", tmp_path, *options)[0] == 0
    losses = json.loads((tmp_path / "results.json").read_text())
    assert losses["held_out_loss"] < losses["held_out_loss_before"] - 0.5
    assert "cut at 512" in qdgf("check", demo_spec, "--model", tmp_path)[1]
    assert "not a classifier" in qdgf("predict", tmp_path, table)[2]


def test_help_and_prediction_leave_slow_libraries_alone():
    slow = "{'tensorflow', 'torch', 'sklearn', 'pandas', 'orbax', 'optax'}"
    code = (
        "import sys, qdgf_jax.cli.main; assert not {'jax', 'pyarrow'} & set(sys.modules);"
        f"import qdgf_jax.trained; assert not {slow} & set(sys.modules), {slow} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_after_labels_are_corrected_no_training_row_is_scored(qdgf, trained, demo_spec, tmp_path):
    run, data = (
        shutil.copytree(trained.run.path, tmp_path / "run"),
        shutil.copytree(demo_spec.parent, tmp_path / "data"),
    )
    table = data / "synthetic_recipes.csv"
    assert qdgf_jax.train(data / demo_spec.name, run, bindings=trained.settings.bindings())  # notes the data's place
    before = json.loads(qdgf("evaluate", run, "--json")[1])["tasks"]["course"]
    table.write_text(table.read_text("utf-8").replace(",train,", ",test,", 5), "utf-8")
    _, output, messages = qdgf("evaluate", run, "--json")
    after = json.loads(output)["tasks"]["course"]
    assert (after["rows"], after["accuracy"]) == (before["rows"], before["accuracy"]) and "have changed" in messages
    assert f"trained on {len(trained.dataset().train)} of these" in qdgf("evaluate", run, "--data", table)[2]


def test_ordinary_slips_get_their_own_advice(qdgf, trained, demo_spec, tmp_path):
    assert "qdgf init" in qdgf("train", demo_spec.with_name("synthetic_recipes.csv"), "--out", tmp_path)[2]
    assert "Repeat its whole command" in qdgf("train", demo_spec, "--out", trained.run.path)[2]
    assert qdgf("--version")[1].startswith("qdgf 0.")


def test_rows_may_spell_a_key_differently(trained):
    plain, other = trained.predict(
        [{"title": "Soup", "instructions": "Stir."}, {"Title": "Soup", "instructions": "Stir."}]
    )
    assert plain["course_probabilities"] == pytest.approx(other["course_probabilities"], abs=1e-5)


def test_running_out_of_memory_outside_training_is_one_message(qdgf, trained, demo_spec, monkeypatch):
    monkeypatch.setattr(type(trained), "answers", lambda *_: bytearray(2**60))
    status, _, message = qdgf("predict", trained.run.path, demo_spec.with_name("new.jsonl"))
    assert status == 2 and "Memory ran out" in message
