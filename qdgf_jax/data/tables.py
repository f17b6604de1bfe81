"""Any supported file, or rows in memory, as Arrow tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from qdgf_jax.buckets import fetched
from qdgf_jax.data.cells import text_table
from qdgf_jax.data.conll import CONLL_SUFFIXES, read_conll
from qdgf_jax.data.delimited import read_delimited
from qdgf_jax.data.files import Source, check_file, check_unpacked_size, format_suffix, open_seekable
from qdgf_jax.data.limits import MAX_CELL_CHARACTERS
from qdgf_jax.data.names import quote, require_column
from qdgf_jax.data.records import read_json, record_tables
from qdgf_jax.data.workbooks import read_workbook
from qdgf_jax.errors import UserError

CHUNK_ROWS = 4096


def _read_parquet(source: Source, rows: int) -> Iterator[pa.Table]:
    import pyarrow.parquet as pq

    with open_seekable(source.path) as stream:
        try:
            file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            sizes = (file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
            check_unpacked_size(source.path, sum(sizes))
            if not file.metadata.num_rows:
                yield file.schema_arrow.empty_table()
            for batch in file.iter_batches(rows):
                yield pa.Table.from_batches([batch])
        except pa.ArrowException as error:
            raise UserError(f"{source.path} cannot be read as Parquet: {error}") from None


_READERS: dict[str, Callable[[Source, int], Iterator[pa.Table]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys(CONLL_SUFFIXES, read_conll),
}

SUFFIXES = tuple(_READERS)


def table_note(table: pa.Table, key: str) -> str:
    """What the reader noted about the table: `source` and `first_row`; for CSV and workbooks the rows' `lines`, and
    their `unit`; for CSV `delimiter` and `bom`."""
    return (table.schema.metadata or {}).get(key.encode(), b"").decode(errors="surrogateescape")


def source_name(table: pa.Table) -> str:
    return table_note(table, "source") or "The table"


def row_name(table: pa.Table, index: int) -> str:
    """Where a row is, for a message. That is the file's own numbering if it has one, or else the count of rows."""
    if lines := table_note(table, "lines").split():
        return f"{source_name(table)}, {table_note(table, 'unit')} {lines[index]}"
    return f"{source_name(table)}, row {int(table_note(table, 'first_row') or 1) + index}"


def _check_cells(table: pa.Table) -> None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type in (pa.string(), pa.large_string()) and column.nbytes > MAX_CELL_CHARACTERS:
            lengths = pc.utf8_length(column)
            if (pc.max(lengths).as_py() or 0) > MAX_CELL_CHARACTERS:
                raise UserError(
                    f"{row_name(table, pc.index(lengths, pc.max(lengths)).as_py())}: the cell in {quote(name)} "
                    f"is above the limit of {MAX_CELL_CHARACTERS:,} characters."
                )


def stream_table(
    path: str | Path,
    encoding: str = "utf-8",
    columns: Sequence[str] = (),
    *,
    optional: Sequence[str] = (),
    sheet: str | None = None,
    rows: int = CHUNK_ROWS,
) -> Iterator[pa.Table]:
    """The file in one or more tables of at most `rows` rows, all with the same schema.

    Every column is kept, under the file's own name for it and with the type that the file gives it. `columns` must
    be among them (`names.find_column` matches other spellings); with `optional`, they locate the header and sheet.
    """
    path = fetched(path)
    check_file(path)
    reader = _READERS.get(format_suffix(path))
    if reader is None:
        raise UserError(f"The format of {path} is unknown. Its name should end in one of {' '.join(_READERS)}.")
    first_row = 1
    for table in reader(Source(path, encoding, (*columns, *optional), sheet), rows):
        if not table.num_columns:
            raise UserError(f"{path} is empty.")
        notes = {b"source": bytes(path), b"first_row": str(first_row).encode()}
        table = table.replace_schema_metadata((table.schema.metadata or {}) | notes)
        for column in columns:
            require_column(column, table.column_names, str(path))
        _check_cells(table)
        first_row += len(table)
        yield table


def read_table(
    path: str | Path,
    encoding: str = "utf-8",
    columns: Sequence[str] = (),
    *,
    optional: Sequence[str] = (),
    sheet: str | None = None,
) -> pa.Table:
    """The whole file with every column as strings, and null for blank. The arguments are `stream_table`'s."""
    parts = list(map(text_table, stream_table(path, encoding, columns, optional=optional, sheet=sheet)))
    lines = {b"lines": "".join(table_note(part, "lines") for part in parts)}
    table = pa.concat_tables(parts).replace_schema_metadata(parts[0].schema.metadata | lines)
    if not len(table):
        raise UserError(f"{path} is empty: it has a header but no rows.")
    return table


def as_table(rows: Any) -> pa.Table:
    """Dicts, an Arrow table or a data frame as an Arrow table."""
    if isinstance(rows, pa.Table):
        return rows
    if hasattr(rows, "notna") and hasattr(rows, "columns"):  # pandas, whose columns may mix types as Arrow's cannot
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    elif hasattr(rows, "__arrow_c_stream__"):
        return pa.table(rows)
    records: list[Any] = [rows] if isinstance(rows, Mapping | str | Path) else list(rows)
    if not all(isinstance(record, Mapping) for record in records):
        raise UserError("Rows must be dicts from column name to value, an Arrow table or a data frame.")
    return pa.concat_tables(record_tables(lambda: records, "The table", CHUNK_ROWS))
