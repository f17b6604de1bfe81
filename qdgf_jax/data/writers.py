"""Writing predictions, chunk by chunk, to standard output or a file."""

import csv
import datetime
import gzip
import json
import logging
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from qdgf_jax.buckets import local_path, names_in, original, publish
from qdgf_jax.data.answers import EMPTY_TEXT, answer, answered_tasks, prediction_records, prediction_table
from qdgf_jax.data.cells import cell_text, text_column
from qdgf_jax.data.conll import CONLL_SUFFIXES, LINES_COLUMN, annotate, plain_sentence
from qdgf_jax.data.extraction import to_rows
from qdgf_jax.data.files import format_suffix, is_gzipped
from qdgf_jax.data.names import quote
from qdgf_jax.data.numbers import is_number
from qdgf_jax.data.rows import Prediction
from qdgf_jax.data.spec import NOTE_KEY, Spec
from qdgf_jax.data.tables import table_note
from qdgf_jax.errors import UserError

_log = logging.getLogger(__name__)

Chunks = Iterable[tuple[pa.Table, Mapping[str, Prediction]]]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CELL = 1_048_576, 16_384, 32_767


def _create_text(path: Path, encoding: str = "utf-8") -> IO[str]:
    if is_gzipped(path):
        return gzip.open(path, "wt", encoding=encoding, newline="")
    return path.open("w", encoding=encoding, newline="")


def _print_records(chunks: Chunks, spec: Spec, stream: IO[str]) -> None:
    escape = not (getattr(stream, "encoding", None) or "").lower().startswith("utf")
    encode = json.JSONEncoder(ensure_ascii=escape).encode
    for table, predictions in chunks:
        stream.writelines(encode(record) + "\n" for record in prediction_records(table, predictions, spec))
        stream.flush()


def _write_json_lines(chunks: Chunks, spec: Spec, path: Path) -> None:
    with _create_text(path) as stream:
        _print_records(chunks, spec, stream)


def _write_delimited(chunks: Chunks, spec: Spec, path: Path) -> None:
    first, chunks = _peek(chunks)
    own = ";" if table_note(first, "delimiter") == ";" else ","
    delimiter = "\t" if format_suffix(path) == ".tsv" else own
    guarded = 0

    def guard(cell: str | None) -> str | None:
        """CSV has no cell types; a leading apostrophe is the only way to keep a spreadsheet from running a cell."""
        nonlocal guarded
        if cell and cell.startswith(_FORMULA_STARTS) and cell not in ("+", "-") and not is_number(cell):
            guarded += 1
            return "'" + cell
        return cell

    def cells(column: pa.ChunkedArray) -> Iterable[str | None]:
        texts = text_column(column).to_pylist()
        if pa.types.is_floating(column.type):
            return [text and text.replace(".", ",") for text in texts] if delimiter == ";" else texts
        return map(guard, texts)

    with _create_text(path, "utf-8-sig" if table_note(first, "bom") else "utf-8") as stream:
        writer = csv.writer(stream, delimiter=delimiter)
        for number, chunk in enumerate(chunks):
            table = prediction_table(*chunk, spec)
            if number == 0:
                writer.writerow(map(guard, table.column_names))
            writer.writerows(zip(*map(cells, table.columns), strict=True))
    if guarded:
        _log.warning(
            "%d cells start like a formula and got a leading apostrophe. Excel and Parquet files need none.", guarded
        )


def _write_parquet(chunks: Chunks, spec: Spec, path: Path) -> None:
    import pyarrow.parquet as pq

    tables = (prediction_table(*chunk, spec) for chunk in chunks)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_workbook(chunks: Chunks, spec: Spec, path: Path) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True, "default_date_format": "yyyy-mm-dd"}
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet("predictions")
        sheet.freeze_panes(1, 0)
        written = 0
        for chunk in chunks:
            table = prediction_table(*chunk, spec)
            if max(written, 1) + len(table) > _EXCEL_ROWS or table.num_columns > _EXCEL_COLUMNS:
                raise UserError(
                    f"A sheet holds {_EXCEL_ROWS:,} rows and {_EXCEL_COLUMNS:,} columns. Write to .csv or .parquet."
                )
            for column, name in enumerate([] if written else table.column_names):
                sheet.set_column(column, column, min(max(len(name) + 2, 12), 60))
            body = zip(*(column.to_pylist() for column in table.columns), strict=True)
            for row in chain([] if written else [table.column_names], body):
                for column, value in enumerate(row):
                    _write_cell(sheet, written, column, value)
                written += 1


def _write_cell(sheet: Any, row: int, column: int, value: Any) -> None:
    # A sheet's numbers keep 15 digits, and its dates start in 1900.
    number = isinstance(value, int | float) and math.isfinite(value) and abs(value) < 1e15
    if number or (type(value) is datetime.date and value.year > 1900):
        sheet.write(row, column, value)
    elif text := cell_text(value):
        if len(text) > _EXCEL_CELL:
            raise UserError(
                f"Row {row} has a cell of {len(text):,} characters, {quote(text)}, and Excel holds {_EXCEL_CELL:,}. "
                "Write to .csv or .parquet."
            )
        sheet.write_string(row, column, text)


def _write_conll(chunks: Chunks, spec: Spec, path: Path) -> None:
    with _create_text(path) as stream:
        for table, predictions in chunks:
            rows = to_rows(table, spec, labelled=False)
            tasks = list(answered_tasks(spec, predictions, rows))
            sentences = table[LINES_COLUMN].to_pylist() if LINES_COLUMN in table.column_names else [None] * len(rows)
            for i, sentence in enumerate(sentences):
                words = (rows.words[i] if rows.words else None) or " ".join(rows.texts[i]).split()
                properties = {"sent_id": rows.ids[i] or ""} if rows.ids[i] and not sentence else {}
                if not words:
                    stream.writelines(f"# {key} = {value}\n" for key, value in properties.items())
                    stream.write(f"# {NOTE_KEY} = {EMPTY_TEXT}\n\n")
                    continue
                tags: dict[str, Any] = {}
                for task, prediction in tasks:
                    if (label := prediction.labels[i]) is not None and task.labels_words:
                        tags[task.column] = label
                    elif label is not None:
                        properties[f"{task.name}_predicted"] = cell_text(answer(task, label, rows, i)) or ""
                sentence = sentence or plain_sentence(words, universal=format_suffix(path) == ".conllu")
                stream.write(annotate(sentence, tags, properties) + "\n\n")


_Writer = Callable[[Chunks, Spec, Path], None]
_TEXT_WRITERS: dict[str, _Writer] = {
    **dict.fromkeys((".jsonl", ".ndjson"), _write_json_lines),
    **dict.fromkeys((".csv", ".tsv"), _write_delimited),
    **dict.fromkeys(CONLL_SUFFIXES, _write_conll),
}
_BINARY_WRITERS: dict[str, _Writer] = {".parquet": _write_parquet, ".xlsx": _write_workbook}


def _peek(chunks: Chunks) -> tuple[pa.Table, Chunks]:
    rest = iter(chunks)
    first = next(rest, None)
    if first is None:
        raise UserError("There are no rows to predict.")
    return first[0], chain([first], rest)


def _guarding_inputs(chunks: Chunks, spec: Spec, out: Path) -> Iterator[tuple[pa.Table, Mapping[str, Prediction]]]:
    data_files = [path for data in spec.sources.values() for path in data.all_files]
    for chunk in chunks:
        inputs, target = [original(path) for path in (*data_files, Path(table_note(chunk[0], "source")))], original(out)
        if target in inputs or (target.exists() and any(path.is_file() and path.samefile(target) for path in inputs)):
            raise UserError(f"{out} is an input, and writing predictions there would overwrite it. Name another file.")
        yield chunk


def write_predictions(chunks: Chunks, spec: Spec, out: str | Path | None) -> None:
    """Writes each chunk as it comes: JSON Lines to standard output if `out` is None, else the format of its suffix.

    A chunk is a table from `stream_table` and the predictions for its rows. The file appears whole or not at all.
    """
    if out is None:
        _print_records(chunks, spec, sys.stdout)
        return
    out = local_path(out)
    write = _TEXT_WRITERS.get(format_suffix(out)) or _BINARY_WRITERS.get(out.suffix.lower())
    there = names_in(out)  # asking a bucket now spares the wait for an upload that cannot work
    if write is None or out.is_dir() or there not in ([], [out.name]):
        suffixes = " ".join([*_TEXT_WRITERS, *_BINARY_WRITERS])
        raise UserError(f"Cannot write predictions to {out}. Name a file that ends in one of {suffixes}.")
    target, verb = Path(os.path.realpath(out)), "Replaced" if there else "Wrote"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".qdgf-", suffix=".partial", dir=target.parent) as folder:
            draft = Path(folder, out.name)
            write(_peek(_guarding_inputs(chunks, spec, out))[1], spec, draft)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from None
    publish(out)
    _log.info("%s %s.", verb, out)
