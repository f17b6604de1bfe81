"""Tables and settings at the edges of what a run expects."""

import csv
import shutil

import numpy as np
import pytest

import qdgf_jax
from qdgf_jax import UserError
from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import load_spec
from qdgf_jax.evaluation.baselines import baseline_predictions

SPEC = """
[data]
path = "rows.csv"
text = "text"
split = "split"
encoding = "cp1252"
[tasks]
taste = { role = "main" }
size = { role = "main" }
empty = { role = "auxiliary" }
"""


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    """Dev has no size, test is absent, and every text is longer than the limit of these tests."""
    folder = tmp_path_factory.mktemp("odd")
    rows = [("Süß " * 9 + str(i), "train", "ab"[i % 2], "only", "") for i in range(6)] + [
        ("Süß " * 9, "dev", "a", "", "")
    ]
    with (folder / "rows.csv").open("w", encoding="cp1252", newline="") as file:
        csv.writer(file).writerows([("text", "split", "taste", "size", "empty"), *rows])
    (folder / "spec.toml").write_text(SPEC)
    return folder / "spec.toml"


def test_a_tiny_table_with_an_unscorable_task_and_a_skipped_one(spec, tiny_t5, tmp_path, caplog):
    bindings = {
        "Training.separate_models": True,
        "Mixing.questions": ["empty"],
        "Questions.chain": ["empty"],
        "Optimizer.learning_rate": np.float64(1e-3),
    }
    data = shutil.copytree(spec.parent, tmp_path / "data")
    options = {"out": tmp_path / "run", "model": tiny_t5, "epochs": 1, "max_length": 8, "bindings": bindings}
    model = qdgf_jax.train(data / spec.name, **options)
    assert "are cut at 8 tokens" in caplog.text
    assert model.predict([{"text": "Süß"}])[0]["size_probabilities"] == {"only": 1.0}
    with pytest.raises(UserError, match="no test rows"):
        model.evaluate()

    # The spec's encoding is not assumed for other files.
    (tmp_path / "new.csv").write_text("id,text\nSüß,Süß\n", "utf-8")
    model.predict_file(tmp_path / "new.csv", tmp_path / "out.csv")
    assert "Süß,Süß" in (tmp_path / "out.csv").read_text("utf-8")

    moved = data.rename(tmp_path / "moved")
    assert qdgf_jax.train(moved / spec.name, **options).evaluate("dev").rows == 1
    (moved / "rows.csv").write_bytes((moved / "rows.csv").read_bytes().replace(b"5,train", b"7,train"))
    assert not qdgf_jax.load(tmp_path / "run").evaluate("dev").baselines
    assert qdgf_jax.load(tmp_path / "run").evaluate("train").rows == 1  # the changed one

    (tmp_path / "run" / "results.json").unlink()
    qdgf_jax.load(tmp_path / "run").predict([{"text": "Süß"}])
    assert "has not finished training" in caplog.text


def test_tfidf_reads_scripts_without_spaces_and_skips_rows_without_text(demo_spec):
    def rows(texts, labels):
        return Rows([(text, "") for text in texts], ["zh"] * len(texts), [None] * len(texts), {"meat": labels})

    spec = load_spec(demo_spec)
    spec = spec.model_copy(update={"tasks": {"meat": spec.tasks["meat"]}})
    train = rows(["红烧牛肉", "牛肉面条", "清炒青菜", "青菜豆腐"], ["yes", "yes", "no", "no"])
    (found,) = baseline_predictions(spec, train, [rows(["土豆牛肉", "蒜蓉青菜", ""], [None] * 3)])
    assert found["tfidf"]["meat"].labels == ["yes", "no", None]
