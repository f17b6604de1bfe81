import csv
import gzip
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from qdgf_jax.data import files
from qdgf_jax.data.tables import as_table, read_table, stream_table
from qdgf_jax.errors import UserError

CLEAN = [{"text": "Süß, warm", "label": "null"}, {"text": "plain", "label": None}]
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def save_workbook(path, sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"Süß, warm",null\nplain,'),
        ("a.CSV", '\ufefftext,label\r\n"Süß, warm",null\r\nplain,\r\n'),
        ("a.csv", "sep=;\ntext;label\nSüß, warm;null\nplain;\n"),
        ("a.csv", "Text\nOur dishes, by course;;\n;;\ntext;label;\n\nSüß, warm;null;\n;;\nplain;;\n \n"),
        ("a.csv", 'text, label\r"Süß, warm", null\rplain, \r'),
        ("a.csv", 'text,label\n"Süß, warm",null\ntext,label\nplain\n'),
        ("a.txt", " text \tlabel\nSüß, warm\tnull\nplain\t\n"),
        ("a.tsv.gz", gzip.compress("text\tlabel\nSüß, warm\tnull\nplain\t\n".encode(), mtime=0)),
        ("a.jsonl", '\ufeff{"text": "Süß, warm", "label": "null"}\r\n\r\n{"text": "plain"}'),
        ("a.json", json.dumps(CLEAN, indent=2)),
        ("a.json", CLEAN),
    ],
    ids=range(11),
)
def test_saved_forms_give_the_clean_rows(write_file, name, content):
    assert read_table(write_file(name, content), columns=["text", "label"]).to_pylist() == CLEAN


def test_a_title_is_passed_over_without_knowing_the_columns(write_file):
    assert read_table(write_file("a.csv", "Dishes\n\ntext;label\nSüß, warm;null\nplain;")).column_names == list(
        CLEAN[0]
    )


def test_a_single_column_keeps_its_commas_and_empty_texts(write_file):
    table = read_table(write_file("a.csv", 'text\nsalt, pepper; oil\n""\ntext\n'), columns=["text"])
    assert table["text"].to_pylist() == ["salt, pepper; oil", None, "text"]


@pytest.mark.parametrize("texts", [['"Hot" dish', "b"], ['"open', "b", 'shut"'], ['""twice""', "b"]])
def test_quotes_in_unquoted_tsv_are_text(write_file, texts):
    path = write_file("a.tsv", "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert read_table(path)["text"].to_pylist() == texts


def test_json_values_become_the_strings_that_they_look_like(write_file):
    values = [15, "15", 1.5, 2.0, True, "no", None, "2024-01-02", ["a"], 2**70]
    table = read_table(write_file("a.jsonl", [{"x": value} for value in values]))
    assert table["x"].to_pylist() == ["15", "15", "1.5", "2", "true", "no", None, "2024-01-02", '["a"]', str(2**70)]


def test_json_keyed_by_id(write_file):
    path = write_file("a.json", json.dumps({"7": {"text": "a"}, "8": {"text": "b"}}))
    assert read_table(path).to_pylist() == [{"id": "7", "text": "a"}, {"id": "8", "text": "b"}]


def test_chunks_share_a_schema_even_if_a_key_comes_late(write_file):
    path = write_file("a.jsonl", [{"n": n} for n in range(4)] + [{"n": 4, "late": "x"}])
    chunks = list(stream_table(path, rows=2))
    assert [len(chunk) for chunk in chunks] == [2, 2, 1]
    assert pa.concat_tables(chunks).to_pydict() == {"n": [0, 1, 2, 3, 4], "late": [None] * 4 + ["x"]}


def test_parquet_streams_with_its_types_and_reads_as_text(tmp_path, write_file):
    table = pa.table({"n": [1.0, float("nan")], "x": pa.array([0.1, 2], pa.float32()), "tags": [["a"], None]})
    pq.write_table(table, tmp_path / "a.parquet")
    path = write_file("a.parquet.gz", gzip.compress((tmp_path / "a.parquet").read_bytes()))
    assert next(stream_table(path)).schema.types == table.schema.types
    assert read_table(path).to_pydict() == {"n": ["1", None], "x": ["0.1", "2"], "tags": ['["a"]', None]}


def test_the_sheet_and_header_are_found_by_the_columns(tmp_path):
    rows = [["Dishes"], [], [None, "text", "label"], [None, "a", 1], [], [None, "b", 2.5], [None, "c", True]]
    path = save_workbook(tmp_path / "a.xlsx", {"Notes": [["read me"]], "Empty": [], "Rows": rows})
    assert read_table(path, columns=["text"]).to_pydict() == {"text": ["a", "b", "c"], "label": ["1", "2.5", "true"]}


def test_two_fitting_sheets_need_a_choice(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", {"One": [["text"], ["a"]], "Two": [["text"], ["b"]]})
    with pytest.raises(UserError, match=r"'One', 'Two'.*`sheet`"):
        read_table(path, columns=["text"])
    assert read_table(path, sheet="two")["text"].to_pylist() == ["b"]


def test_a_merged_label_belongs_to_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(2, 1, ["text", "a", "b", "c"])
        sheet.write(2, 2, "label")
        sheet.merge_range(3, 2, 4, 2, "main")
    assert read_table(tmp_path / "a.xlsx")["label"].to_pylist() == ["main", "main", None]


def test_another_encoding_is_named_and_never_guessed(write_file):
    path = write_file("a.csv", "text\nSüß\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"a\.csv is not utf-8.*`encoding`"):
        read_table(path)
    assert read_table(path, "cp1252")["text"].to_pylist() == ["Süß"]
    with pytest.raises(UserError, match="'klingon' is unknown"):
        read_table(path, "klingon")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\na,x\n"open,y\nb,z\n', "line 3: a cell opens with a double quote"),
        ("a.csv", "text,label\nsalt, pepper,x\n", "line 2: 3 cells under a header of 2"),
        ("a.csv", "txet,label\na,x\n", "no column 'text'. Did you mean 'txet'"),
        ("a.csv", "text,text\na,x\n", "Several columns"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "", "is empty"),
        ("a.csv", "text\n" + "x" * 1_000_001, "limit of 1,000,000"),
        ("a.jsonl", [{"text": "x" * 1_000_001}], "limit of 1,000,000"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2"),
        ("a.jsonl", '{"text": "a\\ud83d"}', "half of a character"),
        ("a.csv.gz", gzip.compress(b"text\na\n")[:-5], "not a complete gzip file"),
        ("a.parquet", "text\na\n", "cannot be read as Parquet"),
        ("a.xlsx", "text\na\n", "cannot be read as a workbook"),
        ("a.docx", "text\na\n", "format of .* is unknown"),
        ("a.conll", "a X O\nb O\nc X O\n", "line 2: 2 columns where 3"),
    ],
    ids=range(15),
)
def test_faults_are_named(write_file, name, content, message):
    with pytest.raises(UserError, match=message):
        read_table(write_file(name, content), columns=["text"])


def test_a_file_that_unpacks_too_far_is_refused(write_file, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(UserError, match="unpacks to more than"):
        read_table(write_file("a.csv.gz", gzip.compress(b"text\n" + b"a\n" * 1_000_000)))


def test_conll_hashes_are_words_or_comments_by_their_shape(write_file):
    content = "-DOCSTART- _ _ O\n\n# id s1\tdomain=en\n# _ _ O\n#tag _ _ B-X\n\n\n# intent = ask\nwho _ _ O\n"
    rows = read_table(write_file("a.conll", content)).select(["id", "intent", "words", "tags"]).to_pylist()
    assert rows == [
        {"id": "s1", "intent": None, "words": '["#", "#tag"]', "tags": '["O", "B-X"]'},
        {"id": None, "intent": "ask", "words": '["who"]', "tags": '["O"]'},
    ]


def test_rows_in_memory():
    import pandas as pd

    rows = [{"text": "a", "n": 1}, {"text": None, "n": "x"}]
    for form in (rows, iter(rows), pd.DataFrame(rows)):
        assert as_table(form).to_pydict() == {"text": ["a", None], "n": ["1", "x"]}
    with pytest.raises(UserError, match="must be dicts"):
        as_table(["a text"])


def test_importing_needs_no_slow_library():
    code = (
        "import sys, qdgf_jax.data.writers, qdgf_jax.data.checks; print({'pandas', 'sklearn', 'jax'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


_CELLS = st.text("ab ü,;|\t\"'\n\r#=1", min_size=1, max_size=6).filter(str.strip)
_ROWS = st.lists(st.tuples(_CELLS, _CELLS), min_size=1, max_size=5)


@seeded
@given(_ROWS, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), st.booleans())
def test_any_written_csv_reads_back(rows, delimiter, quoting, titled):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([["Dishes, all of them"], []] * titled + [["text", "label"], *rows])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.csv")
        path.write_bytes(text.getvalue().encode())
        assert [tuple(row.values()) for row in read_table(path, columns=["text", "label"]).to_pylist()] == rows


@seeded
@given(
    st.text('ab_O1,\t "\n{}[]:#\x00', max_size=30), st.sampled_from(["csv", "tsv", "jsonl", "json", "conll", "conllu"])
)
def test_any_text_gives_a_table_of_strings_or_a_message(content, suffix):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"a.{suffix}")
        path.write_text(content)
        try:
            assert set(read_table(path).schema.types) == {pa.string()}
        except UserError as error:
            assert path.name in str(error)
