import io

import pytest
from rich.console import Console

from qdgf_jax.cli.init import init
from qdgf_jax.data.checks import check_dataset
from qdgf_jax.data.dataset import load_dataset
from qdgf_jax.data.spec import load_spec
from qdgf_jax.errors import UserError
from qdgf_jax.reports.findings import print_findings


def dishes():
    return [
        {
            "Recipe ID": f"r{n}",
            "Title": f"dish number {n}",
            "Lang": ["en", "no"][n % 2],
            "Set": ["Train", "Train", "Train", "Val", "Test"][n % 5],
            'Course "x"': ["main", 'si"de', "a\nb"][n % 3],
            "stars": n // 2 % 4 + 1 if n % 3 else None,
            "price": n * 1.25,
            "diets": [["vegan"], ["vegan", "raw"], []][n % 3],
            "notes": f"a remark on dish {n}",
            "site": ["one", "two"][n % 2],
            "owner": "us",
            "row": n,
        }
        for n in range(60)
    ]


def test_a_proposed_spec_loads_and_says_what_it_leaves_out(write_file, tmp_path):
    out = tmp_path / "specs" / "spec.toml"
    init(write_file("a.jsonl", dishes()), "title", 'course "x", diets', out)
    data = load_dataset(load_spec(out))
    assert (data.spec.data.id, data.spec.data.language, data.spec.data.split) == ("Recipe ID", "Lang", "Set")
    assert [(task.name, task.role, task.type, task.labels) for task in data.spec.tasks.values()] == [
        ("Course_x", "main", "class", ("a\nb", "main", 'si"de')),
        ("diets", "main", "multilabel", ("raw", "vegan")),
        ("stars", "auxiliary", "class", ("1", "2", "3", "4")),
    ]
    for line in (
        'path = "../a.jsonl"',
        '# [tasks.price]\n# role = "auxiliary"\n# type = "regression"',
        "'notes': it is free text",
        "'site': its values follow the language",
        "'owner': it has only one value",
        "'row': it is an identifier",
    ):
        assert line in out.read_text()


def test_init_overwrites_nothing(write_file):
    out = write_file("spec.toml", "mine")
    with pytest.raises(UserError, match="already exists"):
        init(write_file("a.jsonl", dishes()), "title", "stars", out)
    assert out.read_text() == "mine"


TROUBLED = """text,label,split,lang
Soup,main,train,en
cake,[bold]sweet,train,en
tart,Main,train,en
pie,NA,train,en
,main,train,en
bread,,train,en
soup ,side,dev,de
cake,[bold]sweet,test,en
,main,test,en
"""


def test_findings_count_and_warn(load_table):
    findings = check_dataset(load_table(TROUBLED, data='split = "split"\nlanguage = "lang"'))
    label = findings.tasks["label"]
    assert (findings.total, findings.left_out, findings.rows) == (9, 1, {"train": 5, "dev": 1, "test": 2})
    assert findings.languages["de"] == {"train": 0, "dev": 1, "test": 0}
    assert findings.shared_texts == {("train", "dev"): 1, ("train", "test"): 1, ("dev", "test"): 0}
    assert (label.labelled["train"], label.labels["main"]) == (4, {"train": 1, "dev": 0, "test": 1})
    assert (label.unseen, label.similar, label.conflicts) == (("side",), (("Main", "main"),), 1)

    console = Console(file=io.StringIO(), width=100)
    print_findings(findings, console)
    for text in (
        "9 rows",
        "[bold]sweet",
        "also in train",
        "conflicting",
        "only in case",
        "missing from training",
        "'NA'",
    ):
        assert text in console.file.getvalue()


def test_clean_data_has_no_warnings(load_table):
    rows = [{"text": f"t{n}", "label": n % 2 - 1, "split": ["train", "dev", "test"][n % 3]} for n in range(150)]
    assert check_dataset(load_table(rows, data='split = "split"')).warnings == ()
