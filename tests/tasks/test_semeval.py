import json
import subprocess
import sys
import zipfile
from importlib.resources import files

import pytest
from qdgf_jax.tasks.semeval2023.prepare import COPIED, NLI4CT, join_nli4ct, prepare

from qdgf_jax.data.dataset import load_dataset
from qdgf_jax.data.spec import load_spec
from qdgf_jax.errors import UserError
from qdgf_jax.evaluation.metrics import choose_metric

SPECS = files("qdgf_jax.tasks.semeval2023")

SINGLE = {"Section_id": "Results", "Primary_id": "T1", "Primary_evidence_index": [1], "Label": "Entailment"}
COMPARISON = SINGLE | {"Secondary_id": "T2", "Secondary_evidence_index": [0], "Label": "Contradiction"}
ARCHIVE = {
    "CT json/T1.json": {"Results": ["Outcome: ", "  Four recovered."], "Eligibility": ["Adults."]},
    "CT json/T2.json": {"Results": ["Nine recovered."]},
    "train.json": {"a": SINGLE | {"Statement": "Some recovered."}, "b": COMPARISON | {"Statement": "Equally many."}},
    "dev.json": {"c": SINGLE | {"Statement": "Four did."}},
    "Gold_test.json": {"d": COMPARISON | {"Statement": "None did."}},
}
EDOS = """rewire_id,text,label_sexist,label_category,label_vector,split
1,first,not sexist,none,none,train
2,second,sexist,"1. one, two",1.1 one,train
3,third,not sexist,none,none,dev
"""


def write_archive(folder, members):
    (folder / NLI4CT).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / NLI4CT, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"Complete_dataset/{name}", json.dumps(content))
    return folder / NLI4CT


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    source, out = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("out")
    write_archive(source, ARCHIVE)
    (source / "edos").mkdir()
    (source / "edos/edos_labelled_aggregated.csv").write_text(EDOS)
    subprocess.run([sys.executable, "-m", "qdgf_jax.tasks.semeval2023.prepare", source, out], check=True)
    return out


def load(name, folder):
    return load_dataset(load_spec(SPECS / f"{name}.toml", folder))


@pytest.mark.parametrize("name", [*COPIED, "nli4ct", "nli4ct_evidence", "ud_english_atis"])
def test_every_spec_is_valid_and_its_metrics_suit_its_tasks(name):
    for task in load_spec(SPECS / f"{name}.toml").tasks.values():
        assert choose_metric(task) == (task.metric or "accuracy")


def test_entailment_has_a_row_per_statement(prepared):
    dataset = load("nli4ct", prepared)
    assert [rows.ids for rows in dataset.splits.values()] == [["a", "b"], ["c"], ["d"]]
    assert dataset.train.texts == [("Some recovered.", "Results"), ("Equally many.", "Results")]
    assert dataset.train.labels == {"entailment": ["Entailment", "Contradiction"]}


def test_evidence_has_a_row_per_sentence_of_both_trials(prepared):
    test = load("nli4ct_evidence", prepared).test
    assert test.texts == [("None did.", line) for line in ("Outcome:", "Four recovered.", "Nine recovered.")]
    assert test.labels == {"evidence": ["no", "yes", "yes"]}


def test_the_report_names_its_trials(tmp_path):
    report = join_nli4ct(write_archive(tmp_path, ARCHIVE))["entailment"][1]["report"]
    assert report == "Primary trial: Outcome: Four recovered.\nSecondary trial: Nine recovered."


def test_edos_masks_the_subtasks_of_other_posts(prepared):
    assert load("edos", prepared).train.labels["category"] == [None, "1. one, two"]


def test_mistakes_write_nothing(tmp_path, prepared):
    with pytest.raises(UserError, match="holds neither"):
        prepare(tmp_path, tmp_path / "out")
    write_archive(tmp_path, {name: content for name, content in ARCHIVE.items() if "T2" not in name})
    with pytest.raises(UserError, match=r"T2\.json"):
        prepare(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(UserError, match="not empty"):
        prepare(tmp_path, prepared)
