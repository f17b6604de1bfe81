import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

from qdgf_jax.data.answers import prediction_records
from qdgf_jax.data.dataset import stream_inputs
from qdgf_jax.data.rows import Prediction
from qdgf_jax.data.spec import Data, Spec, Task
from qdgf_jax.data.tables import read_table
from qdgf_jax.data.writers import write_predictions
from qdgf_jax.errors import UserError


def spec_of(text="text", name="label", **task):
    return Spec(data=Data(text=text), tasks={name: Task(name=name, column=name, role="main", **task)})


SPEC = spec_of(options=["a", "b"])
ROWS = [
    {"id": 1, "text": "=1+1", "label": "mine", "n": -1.5},
    {"id": 2, "text": " ", "label": None, "n": 2.0},
    {"id": None, "text": "<r>süß</r>", "label": "007", "n": None},
]


def chunks(path):
    for table, rows in stream_inputs(path, SPEC, rows=2):
        yield table, {"label": Prediction(["b"] * len(rows), np.tile(np.float32([0.1, 0.9]), (len(rows), 1)))}


def test_json_lines_on_standard_output(write_file, capsys):
    write_predictions(chunks(write_file("in.jsonl", ROWS)), SPEC, None)
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"id": 1, "label": "b", "label_probabilities": {"a": 0.1, "b": 0.9}},
        {"id": 2, "label": None, "label_probabilities": None, "prediction_note": "empty text"},
        {"label": "b", "label_probabilities": {"a": 0.1, "b": 0.9}},
    ]


def test_parquet_keeps_the_users_columns_and_types(write_file, tmp_path):
    write_predictions(chunks(write_file("in.jsonl", ROWS)), SPEC, tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    assert table.select(range(4)).to_pylist() == ROWS
    assert table.select(range(4, table.num_columns)).to_pydict() == {
        "label_predicted": ["b", None, "b"],
        "label_confidence": [0.9, None, 0.9],
        "label_probability_a": [0.1, None, 0.1],
        "label_probability_b": [0.9, None, 0.9],
        "prediction_note": [None, "empty text", None],
    }


def test_text_stays_text_in_a_workbook(write_file, tmp_path):
    write_predictions(chunks(write_file("in.jsonl", ROWS)), SPEC, tmp_path / "out.xlsx")
    sheet = CalamineWorkbook.from_path(tmp_path / "out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    rows = sheet.to_python(empty_as_none=True)
    assert (rows[1][:5], rows[3][:5]) == ([1, "=1+1", "mine", -1.5, "b"], [None, "<r>süß</r>", "007", None, "b"])


def test_a_formula_is_disarmed_in_csv_and_a_number_is_not(write_file, tmp_path):
    write_predictions(chunks(write_file("in.csv", "text,n\n=1+1,-2\n")), SPEC, tmp_path / "out.csv")
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))[1][:3] == ["'=1+1", "-2", "b"]


def test_csv_is_written_in_the_inputs_style(write_file, tmp_path):
    write_predictions(chunks(write_file("in.csv", "\ufefftext;n\nsüß;1.5\n")), SPEC, tmp_path / "out.csv")
    header, row = (tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()
    assert (header[:13], row) == ("\ufefftext;n;label", "süß;1.5;b;0,9;0,1;0,9;")


def test_predicting_on_predictions_overwrites_no_column(write_file, tmp_path):
    write_predictions(chunks(write_file("in.jsonl", ROWS)), SPEC, tmp_path / "one.tsv.gz")
    write_predictions(chunks(tmp_path / "one.tsv.gz"), SPEC, tmp_path / "two.csv")
    one, two = read_table(tmp_path / "one.tsv.gz"), read_table(tmp_path / "two.csv")
    assert two.select(range(9)).to_pydict() == one.to_pydict()
    assert len(set(two.column_names)) == 14


def test_the_input_is_never_overwritten(write_file, tmp_path):
    path = write_file("in.csv", "text\na\n")
    (tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(UserError, match="is an input"):
        write_predictions(chunks(path), SPEC, tmp_path / "link.csv")
    assert path.read_text() == "text\na\n"


def test_a_failure_leaves_the_earlier_file(write_file, tmp_path):
    path, out = write_file("in.jsonl", [*ROWS, {"text": "x" * 40_000}]), write_file("out.xlsx", "earlier")
    with pytest.raises(UserError, match="Excel holds 32,767"):
        write_predictions(chunks(path), SPEC, out)
    assert (out.read_text(), set(tmp_path.iterdir())) == ("earlier", {path, out})


@pytest.mark.parametrize(
    ("task", "label", "expected"),
    [
        ({"type": "regression"}, np.float32(0.1), 0.1),
        ({"type": "multilabel"}, ("a", "b"), ["a", "b"]),
        ({"type": "distribution", "options": ["a", "b"]}, (0.25, 0.75), {"a": 0.25, "b": 0.75}),
        ({"type": "tags"}, ("X", "Y"), ["X", "Y"]),
        ({"type": "spans", "offsets": True}, ("O", "B-L", "O"), [{"start": 4, "end": 8, "label": "L", "text": "Rome"}]),
    ],
)
def test_each_type_of_answer(task, label, expected):
    records = prediction_records(pa.table({"text": ["in  Rome."]}), {"label": Prediction([label])}, spec_of(**task))
    assert json.loads(json.dumps(records)) == [{"label": expected}]


UNIVERSAL = "# sent_id = 1\n1-2\tim\t_\t_\t_\t_\t_\t_\t_\t_\n"
UNIVERSAL += "1\tin\t_\t{}\t_\t_\t_\t_\t_\t{}\n2\tdem\t_\t{}\t_\t_\t_\t_\t_\t{}\n\n"


@pytest.mark.parametrize(
    ("name", "column", "before", "after"),
    [
        ("a.conll", "tags", "# id 1\tx=y\nin _ G\ndem _ G\n\n", "# id 1\tx=y\nin _ G A\ndem _ G B\n\n"),
        ("a.conll", "tags", "-DOCSTART-\t_\n\nin\t_\ndem\t_\n\n", "-DOCSTART-\t_\n\nin\tA\ndem\tB\n\n"),
        ("a.csv", "ner", "id,words\n7,in dem\n", "# sent_id = 7\nin\tA\ndem\tB\n\n"),
        ("a.conllu", "upos", UNIVERSAL.format(*"____"), UNIVERSAL.format(*"A_B_")),
        (
            "a.conllu",
            "upos",
            UNIVERSAL.format("G", "_", "G", "x=y"),
            UNIVERSAL.format("G", "upos_predicted=A", "G", "x=y|upos_predicted=B"),
        ),
    ],
    ids=range(5),
)
def test_conll_is_written_back_in_its_own_form(write_file, tmp_path, name, column, before, after):
    spec = spec_of("words", column, type="tags")
    out = tmp_path / ("out.conllu" if name == "a.conllu" else "out.conll")
    tables = stream_inputs(write_file(name, before), spec)
    write_predictions(((table, {column: Prediction([("A", "B")])}) for table, _ in tables), spec, out)
    assert out.read_text() == after
