import logging
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from qdgf_jax.data.dataset import load_dataset, load_rows, stream_inputs
from qdgf_jax.data.extraction import to_rows
from qdgf_jax.data.spec import Spec, load_spec
from qdgf_jax.errors import UserError

SPLIT = 'split = "split"'
SIDE = '[tasks.side]\nrole = "auxiliary"'


def test_labels_stay_strings_and_a_blank_masks_one_answer(load_table):
    data = load_table("text,label,side\na,null,\nb,NA,no\nc,,1\nd,10,None\ne,2, \n", SIDE)
    assert data.train.labels == {"label": ["null", "NA", None, "10", "2"], "side": [None, "no", "1", "None", None]}
    assert data.spec.tasks["label"].labels == ("2", "10", "NA", "null")
    assert Spec.model_validate_json(data.spec.model_dump_json()) == data.spec


def test_spellings_of_one_label_are_merged(load_table):
    data = load_table("text,label\na,1.0\nb,1\nc, 1 \nd,1.10\ne,1.1\nf,café\ng,cafe\u0301\n")
    assert data.train.labels["label"] == ["1", "1", "1", "1.10", "1.1", "café", "café"]


def test_missing_values_are_blank(load_table):
    assert load_table("text,label\na,x\nb,none\n", 'missing = ["none"]').train.labels["label"] == ["x", None]


def test_headers_and_split_names_in_any_case(load_table):
    data = load_table("TEXT,Label,Split,ID\na,x,Train,1\nb,x,Validation,2\nc,x,val,3\nd,x,TEST,4\n", data=SPLIT)
    assert [rows.ids for rows in data.splits.values()] == [["1"], ["2", "3"], ["4"]]


def test_a_label_outside_declared_options_names_row_and_value(load_table):
    with pytest.raises(UserError, match=r"line 3 \(id r2\): 'Mian'.*Did you mean 'main'"):
        load_table("id,text,label\nr1,a,main\nr2,b,Mian\n", 'options = ["main", "side"]')


def test_a_label_unseen_in_training_stays(load_table, tmp_path):
    data = load_table("text,label,split\na,x,train\nb,new,dev\n", data=SPLIT)
    assert (data.spec.tasks["label"].labels, data.dev.labels["label"]) == (("x",), ["new"])
    assert load_rows(tmp_path / "rows.csv", data.spec).labels["label"] == ["x", "new"]
    assert load_dataset(data.spec) == data


def test_tasks_without_training_labels(load_table, caplog):
    data = load_table("text,label,side,split\na,x,,train\nb,x,y,dev\n", SIDE, SPLIT)
    assert list(data.spec.tasks) == list(data.dev.labels) == ["label"]
    assert "'side' has no training label" in caplog.text
    with pytest.raises(UserError, match="main task 'label' has no label"):
        load_table("text,label,split\na,,train\nb,x,dev\n", data=SPLIT)


def test_training_rows_without_text_are_left_out(load_table, caplog):
    data = load_table("text,label,split\na,x,train\n ,y,train\n,z,\n,x,dev\n", data=SPLIT)
    assert (data.train.texts, data.dev.texts, data.left_out) == ([("a",)], [("",)], 2)
    assert "2 training rows have no text" in caplog.text


@pytest.mark.parametrize(
    ("content", "task", "message"),
    [
        ("text,label,split\na,x,holdout\n", "", "line 2: 'split' is 'holdout'"),
        ("text,label,split\na,x,train\n", SIDE, r"no column 'side' \(`tasks.side`"),
        ("text,label,split\na,x,test\n", "", "no training row"),
    ],
)
def test_faults_are_named(load_table, content, task, message):
    with pytest.raises(UserError, match=message):
        load_table(content, task, SPLIT)


def test_the_seeded_split_keeps_equal_texts_together_in_any_row_order(write_file):
    rows = [{"text": text, "label": n % 3} for n in range(100) for text in (f"dish {n}", f"Dish  {n}")]
    rows += [{"text": f"odd {n}", "label": f"only{n}"} for n in range(20)]
    spec = load_spec(write_file("spec.toml", '[data]\npath = "a.jsonl"\ntext = "text"\n[tasks.label]\nrole = "main"'))
    outcomes = []
    for seed in range(2):
        random.Random(seed).shuffle(rows)
        write_file("a.jsonl", rows)
        splits = load_dataset(spec).splits.values()
        assert [len(part) for part in splits] == [176, 22, 22]
        outcomes.append([{tuple(text.lower().split()) for (text,) in part.texts} for part in splits])
    train, dev, test = outcomes[0]
    assert outcomes[0] == outcomes[1]
    assert not (train & dev or train & test or dev & test)
    assert all(("odd", str(n)) in train for n in range(20))


def test_dev_is_carved_from_train_where_there_is_none(load_table, caplog):
    caplog.set_level(logging.INFO)
    rows = [{"text": f"t{n}", "label": n % 2, "split": "train" if n < 40 else "test"} for n in range(45)]
    assert [len(part) for part in load_table(rows, data=SPLIT).splits.values()] == [36, 4, 5]
    assert "set aside as dev" in caplog.text


def test_a_preparation_derives_columns(load_table):
    preparations = {"shout": lambda table: table.append_column("label", pc.utf8_upper(table["text"]))}
    assert load_table("text\na\n", data='prepare = "shout"', preparations=preparations).train.labels["label"] == ["A"]
    with pytest.raises(UserError, match="Did you mean 'shout'"):
        load_table("text\na\n", data='prepare = "shoot"', preparations=preparations)


def test_labels_are_joined_by_id(load_table, write_file):
    write_file("labels.csv", "id,label\n2,y\n1,x\n")
    assert load_table("id,text\n1,a\n2,b\n3,c\n", data='join = "labels.csv"').train.labels["label"] == ["x", "y", None]
    write_file("labels.csv", "id,label\n1,y\n1,x\n")
    with pytest.raises(UserError, match="more than once"):
        load_table("id,text\n1,a\n", data='join = "labels.csv"')


def test_other_files_need_only_some_columns(load_table, write_file):
    spec = load_table("text,label,side,lang\na,x,y,no\n", SIDE, 'language = "lang"').spec
    assert load_rows(write_file("b.csv", "text,side\nb,y\n"), spec).labels == {"label": [None], "side": ["y"]}
    path = write_file("c.csv", "Text\nb\nc\nd\n")
    assert [rows.texts for _, rows in stream_inputs(path, spec, rows=2)] == [[("b",), ("c",)], [("d",)]]
    with pytest.raises(UserError, match="none of the label columns"):
        load_rows(path, spec)


def test_several_data_sets(write_file):
    write_file("a.csv", "text,mood\none,good\n")
    write_file("b.csv", "tweet,mood,topic\ntwo,bad,food\n")
    text = """
        [datasets.a]
        train = "a.csv"
        text = "text"
        fixed_language = "en"
        [datasets.b]
        train = "b.csv"
        text = "tweet"
        [tasks.mood]
        role = "main"
        heads = "dataset"
        [tasks.topic]
        role = "auxiliary"
    """
    data = load_dataset(load_spec(write_file("spec.toml", text)))
    assert (data.train.datasets, data.train.languages) == (["a", "b"], ["en", "all"])
    assert data.train.labels == {"mood": ["good", "bad"], "topic": [None, "food"]}
    assert [task.datasets for task in data.spec.tasks.values()] == [("a", "b"), ("b",)]

    assert to_rows(pa.table({"tweet": ["x"]}), data.spec, labelled=False).datasets == ["b"]
    both = pa.table({"text": ["1", "2", "3"], "tweet": ["x", "y", "z"]})
    with pytest.raises(UserError, match="Add a column 'dataset'"):
        to_rows(both, data.spec, labelled=False)
    rows = to_rows(both.append_column("dataset", [["b", "a", "b"]]), data.spec, labelled=False)
    assert (rows.texts, rows.datasets) == ([("x",), ("2",), ("z",)], ["b", "a", "b"])
