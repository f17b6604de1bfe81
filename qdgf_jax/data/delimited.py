"""CSV and TSV.

Python's strict parser reads them: Arrow's takes an unclosed quote as one long cell, and so loses rows in silence.
"""

import codecs
import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa

from qdgf_jax.data.files import Source, format_suffix, open_bytes, read_lines
from qdgf_jax.data.grids import HEADER_SEARCH_ROWS, Line, filled, find_header, grid_tables, header_score
from qdgf_jax.data.limits import MAX_CELL_CHARACTERS
from qdgf_jax.errors import UserError

_NO_DELIMITER = "\x1f"


def _parse(lines: Iterable[str], name: str, **dialect: Any) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    reader = csv.reader(lines, **dialect)
    start = 1
    try:
        for cells in reader:
            yield start, [cell or None for cell in cells]
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(
                f"{name}, line {start}: a cell is above the limit of {MAX_CELL_CHARACTERS:,} characters, "
                "or a quote is never closed."
            ) from None
        raise UserError(
            f"{name}, line {start}: a cell opens with a double quote and does not end with one. "
            'Put the whole cell in double quotes, and write a quote inside it as "".'
        ) from None


def _find_dialect(source: Source) -> dict[str, Any]:
    head = list(islice(read_lines(source), 4 * HEADER_SEARCH_ROWS))
    candidates = []
    for delimiter in "\t,;|" if format_suffix(source.path) != ".csv" else ",;\t|":
        sample: list[Line] = []
        with suppress(UserError):  # the right delimiter meets the fault again, and reports it
            sample.extend(line for line in _parse(head, "", delimiter=delimiter) if filled(line[1]))
        if header := find_header(sample[:HEADER_SEARCH_ROWS], source.expected):
            width = len(header[1])
            agreeing = sum(len(cells) == width for _, cells in sample) if width > 1 else 0
            candidates.append(((header_score(header[1], source.expected), agreeing), delimiter, header))
    if not candidates:
        return {"delimiter": ","}
    _, delimiter, (start, names) = max(candidates, key=lambda candidate: candidate[0])
    if len(names) == 1:
        return {"delimiter": _NO_DELIMITER}
    if delimiter == "\t" and _quotes_are_text(source, start):
        return {"delimiter": delimiter, "quoting": csv.QUOTE_NONE}
    return {"delimiter": delimiter, "skipinitialspace": all(name.startswith(" ") for name in names[1:] if name)}


def _quotes_are_text(source: Source, start: int) -> bool:
    """TSV is written with and without quoting. It has none if each line is a full row, and quoting would undo that."""
    tabs = Counter(line.count("\t") for line in islice(read_lines(source), start - 1, None) if line.strip())
    if len(tabs) > 1:
        return False
    lines = (line for line in islice(read_lines(source), start - 1, None) if line.strip())
    try:
        return Counter(len(cells) - 1 for _, cells in _parse(lines, "", delimiter="\t", strict=True)) != tabs
    except UserError:
        return True


def read_delimited(source: Source, rows: int) -> Iterator[pa.Table]:
    name, dialect = str(source.path), _find_dialect(source)
    with open_bytes(source.path) as stream:
        marked = stream.read(3) == codecs.BOM_UTF8
    # Predictions are written back in the same style, so that the program that saved this file opens them.
    style = {"delimiter": dialect["delimiter"], "bom": "yes" if marked or source.encoding != "utf-8" else ""}
    for table in grid_tables(
        lambda: _parse(read_lines(source), name, strict=True, **dialect), name, source.expected, rows
    ):
        yield table.replace_schema_metadata(table.schema.metadata | style)
