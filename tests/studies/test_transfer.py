from pathlib import Path

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import accuracy_score

import qdgf_jax
from qdgf_jax.data.dataset import load_dataset
from qdgf_jax.data.rows import Prediction
from qdgf_jax.data.spec import Spec, load_spec
from qdgf_jax.studies.combining import combine, with_distinct_tasks
from qdgf_jax.studies.files import Transfer
from qdgf_jax.studies.study import run_study
from qdgf_jax.studies.transfer import Route, TransferResults
from qdgf_jax.studies.transfer_tables import transfer_sections


def texts(table):
    return [[cell.text for cell in row] for row in table.cells]


def test_combined_data_keeps_each_label_with_its_row_and_task(table, tmp_path):
    (tmp_path / "words.conll").write_text("".join(f"word{i} B-X\nend O\n\n" for i in range(40)))
    (tmp_path / "words.toml").write_text(
        '[data]\ntrain = "words.conll"\ntext = "words"\n[tasks.kind]\nrole = "main"\ntype = "tags"\ncolumn = "tags"'
    )
    specs = {"a": load_spec(table(tmp_path, "a", {"kind": "main", "food": "auxiliary"}))}
    specs["b"] = load_spec(tmp_path / "words.toml")
    parts = {name: load_dataset(spec) for name, spec in with_distinct_tasks(specs).items()}
    combined = combine(parts)
    assert {name: task.datasets for name, task in combined.spec.tasks.items()} == {
        "a_kind": ("a",),
        "food": ("a",),
        "b_kind": ("b",),
    }
    # The combined spec, as a run stores it, reads the same rows from the files.
    assert load_dataset(Spec.model_validate(combined.spec.model_dump(mode="json"))).splits == combined.splits


def test_the_four_set_ups_run_and_are_scored_on_each_targets_rows(table, quick, tmp_path):
    table(tmp_path, "a", {"kind": "main"})
    table(tmp_path, "b", {"kind": "main"}, seed=1)
    (tmp_path / "study.toml").write_text(
        'kind = "transfer"\nsettings.Mixing.max_rows = 64\n[datasets]\na.spec = "a.toml"\nb.spec = "b.toml"'
    )
    [section] = run_study(tmp_path / "study.toml", tmp_path / "out", bindings=quick)
    [runs] = (tmp_path / "out" / "runs").iterdir()
    assert len(list(runs.rglob("results.json"))) == 2 + 1 + 2 + 4

    def load(path):
        return qdgf_jax.load(runs / path / "seed-0")

    assert Path(load("retrain-single/a/b").settings.model.name) == runs / "single/a/seed-0"
    assert Path(load("retrain-all/all/b").settings.model.name) == runs / "multi-task/all/seed-0"
    assert "128 train" in (runs / "multi-task/all/seed-0/report.html").read_text("utf-8")

    dev = load("single/b").dataset().dev
    paths = ["single/b", "retrain-single/a/b", "retrain-all/all/b", "multi-task/all"]
    single, *others = (accuracy_score(dev.labels["b_kind"], load(x).answers(dev)["b_kind"].labels) for x in paths)
    line = texts(section.blocks[2])[1]
    assert line[0] == "b: b_kind"
    assert [float(line[i]) for i in (1, 3, 4)] == pytest.approx([100 * (x - single) for x in others], abs=0.06)


def test_the_best_source_is_chosen_on_dev_and_correlations_equal_scipys(table, tmp_path):
    sizes = {"a": 80, "b": 160, "c": 400}
    datasets = {
        name: load_dataset(load_spec(table(tmp_path, name, {"kind": "main"}, size))) for name, size in sizes.items()
    }
    right = {"dev": {"a": 0.6, "b": 0.9, "c": 0.7}, "test": {"a": 0.6, "b": 0.4, "c": 1.0}}

    def answers(split, target, share):
        gold = datasets[target].splits[split].labels["kind"]
        return [{"kind": Prediction([x if i < round(share * len(gold)) else None for i, x in enumerate(gold)])}]

    found = {
        split: {Route("single", target, target): answers(split, target, 0.5) for target in sizes}
        | {Route("retrain-single", x, target): answers(split, target, shares[x]) for x in sizes for target in sizes}
        for split, shares in right.items()
    }
    study = Transfer(kind="transfer", datasets={name: {"spec": name} for name in sizes}, multitask={})
    [section] = transfer_sections(study, [TransferResults("model", datasets, found)], "test")
    best, _, transfer_map, correlations = section.blocks
    assert texts(best)[0][3:] == ["b", "50.0", "40.0", "-10.0"]
    assert texts(transfer_map)[2] == ["c: kind", "+10.0", "-10.0", "+50.0"]

    r = {row[0]: row[2] for row in texts(correlations)}
    gains = np.tile([0.1, -0.1, 0.5], 3)
    assert float(r["src_size"]) == pytest.approx(pearsonr(np.tile(list(sizes.values()), 3), gains)[0], abs=1e-3)
    assert r["dom_overlap"] == r["num_src_langs"] == "–"
