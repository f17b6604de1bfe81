"""From rows of cells as people lay them out, in a sheet or a CSV file, to tables."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from qdgf_jax.data.cells import arrow_type, batched, cell_text, kinds_of, to_array
from qdgf_jax.data.limits import MAX_COLUMNS
from qdgf_jax.data.names import fold
from qdgf_jax.errors import UserError

_log = logging.getLogger(__name__)

HEADER_SEARCH_ROWS = 50
Line = tuple[int, list[Any]]  # its number in the file, and its cells; a blank cell is None


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(cells: Sequence[Any]) -> int:
    return sum(not _is_blank(cell) for cell in cells)


def header_score(cells: Sequence[Any], expected: Sequence[str]) -> tuple[int, bool]:
    """How many expected names the row holds; and whether it has several cells, which a title has not."""
    names = {fold(cell_text(cell) or "") for cell in cells}
    found = len(names & set(map(fold, expected)))
    return found, found > 0 and filled(cells) > 1


def find_header(sample: Sequence[Line], expected: Sequence[str]) -> Line | None:
    """The first row with most of the expected names; without any, the first that is not much emptier than the rest."""
    sample = [line for line in sample if filled(line[1])]
    if not sample:
        return None
    best = max(sample, key=lambda line: header_score(line[1], expected))
    if header_score(best[1], expected)[0]:
        return best
    usual = sorted(filled(cells) for _, cells in sample)[len(sample) // 2]
    return next(line for line in sample if filled(line[1]) > usual / 2)


def _body(lines: Iterable[Line], header: Line) -> Iterator[Line]:
    """The rows under the header, without empty rows and repeats of the header."""
    start, names = header
    for number, cells in lines:
        # In a file of one column, "" is how a row with an empty text is written.
        empty = all(map(_is_blank, cells)) and not (len(names) == 1 and cells == [None])
        if number > start and not empty and (cells != names or len(names) == 1):
            yield number, cells


def _columns(batch: Sequence[Line], width: int) -> list[Sequence[Any]]:
    rows = [cells if len(cells) == width else (cells + [None] * width)[:width] for _, cells in batch]
    return list(zip(*rows, strict=True)) if rows else [()] * width


def grid_tables(
    lines: Callable[[], Iterable[Line]], name: str, expected: Sequence[str], rows: int, unit: str = "line"
) -> Iterator[pa.Table]:
    """Reads `lines()` once to check them and settle the columns' types, and once more to yield them."""
    sample = list(islice((line for line in lines() if filled(line[1])), HEADER_SEARCH_ROWS))
    header = find_header(sample, expected)
    if header is None:
        raise UserError(f"{name} is empty.")
    if header is not sample[0]:
        _log.info("%s: the header is in %s %d; what is above it is left out.", name, unit, header[0])
    names = [(cell_text(cell) or "").strip() for cell in header[1]]
    if len(names) > MAX_COLUMNS:
        raise UserError(f"{name} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    kinds = _survey(_body(lines(), header), names, name, rows)
    kept = [i for i, column in enumerate(names) if column or kinds[i]]
    schema = pa.schema([(names[i] or f"column{i + 1}", arrow_type(kinds[i])) for i in kept])
    for batch in batched(_body(lines(), header), rows):
        columns = _columns(batch, len(names))
        arrays = [to_array(columns[i], type) for i, type in zip(kept, schema.types, strict=True)]
        notes = {"unit": unit, "lines": "".join(f"{number} " for number, _ in batch)}
        yield pa.table(arrays, schema=schema.with_metadata(notes))


def _survey(body: Iterable[Line], names: Sequence[str], name: str, rows: int) -> list[set[Any]]:
    width, named = len(names), max(i for i, column in enumerate(names) if column) + 1
    kinds: list[set[Any]] = [set() for _ in names]
    short, first_short = 0, 0
    for batch in batched(body, rows):
        for number, cells in batch:
            if len(cells) > width and filled(cells[width:]):
                raise UserError(
                    f"{name}, line {number}: {len(cells)} cells under a header of {width}. "
                    "Put a cell that holds the separator in double quotes."
                )
            if len(cells) < named:
                short, first_short = short + 1, first_short or number
        for seen, column in zip(kinds, _columns(batch, width), strict=True):
            seen |= kinds_of(column)
    if short:
        _log.warning(
            "%s: %d rows have fewer cells than the header, the first in line %d. Their last cells are read as blank.",
            *(name, short, first_short),
        )
    return kinds
