"""Excel and OpenDocument workbooks."""

import logging
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from qdgf_jax.data.files import Source, check_unpacked_size, open_seekable
from qdgf_jax.data.grids import HEADER_SEARCH_ROWS, Line, filled, grid_tables, header_score
from qdgf_jax.data.names import fold, listing, quote
from qdgf_jax.errors import UserError

_log = logging.getLogger(__name__)


def _cell(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return None if isinstance(value, CellError) else value


def _merged_below(sheet: CalamineSheet) -> dict[int, list[tuple[int, int]]]:
    """By row, the column and last row of each cell that is merged with the cells under it."""
    merged = defaultdict(list)
    with suppress(MergedCellsNotSupported):
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:
            if left == right and sheet.start:
                merged[top].append((left - sheet.start[1], bottom))
    return merged


def _lines(sheet: CalamineSheet) -> Iterator[Line]:
    if sheet.start is None:
        return
    merged = _merged_below(sheet)
    carried: dict[int, tuple[int, Any]] = {}  # a label merged over several rows belongs to each
    for row, cells in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True)):
        if filled(cells):
            carried |= {column: (bottom, cells[column]) for column, bottom in merged[row] if 0 <= column < len(cells)}
            for column, (bottom, value) in carried.items():
                if row <= bottom:
                    cells[column] = value
            yield row + 1, [_cell(cell) for cell in cells]


def _choose_sheet(book: CalamineWorkbook, source: Source) -> CalamineSheet:
    def load(name: str) -> CalamineSheet:
        try:
            return book.get_sheet_by_name(name, load_merged_cells=True)
        except MergedCellsNotSupported:
            return book.get_sheet_by_name(name, load_merged_cells=False)

    # The spec's sheet is for its own workbook; another one, given to predict on, may have a single sheet of any name.
    if source.sheet and len(book.sheet_names) > 1:
        for name in book.sheet_names:
            if fold(name) == fold(source.sheet):
                return load(name)
        raise UserError(f"{source.path} has no sheet {quote(source.sheet)}, only {listing(book.sheet_names)}.")
    sheets = [
        load(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    scores = {
        sheet.name: max(header_score(cells, source.expected)[0] for _, cells in sample)
        for sheet in sheets
        if (sample := list(islice(_lines(sheet), HEADER_SEARCH_ROWS)))
    }
    if not scores:
        raise UserError(f"{source.path} is empty.")
    best = [sheet for sheet in sheets if scores.get(sheet.name) == max(scores.values())]
    if len(best) > 1 and (scores[best[0].name] or not source.expected):
        raise UserError(
            f"{source.path} has several sheets that could hold the rows: {listing(sheet.name for sheet in best)}. "
            "Name one with the spec's `sheet` key in [data], or save it as a file of its own."
        )
    return best[0]


def read_workbook(source: Source, rows: int) -> Iterator[pa.Table]:
    with open_seekable(source.path) as stream:
        try:
            if zipfile.is_zipfile(stream):
                check_unpacked_size(source.path, sum(part.file_size for part in zipfile.ZipFile(stream).infolist()))
            stream.seek(0)
            sheet = _choose_sheet(CalamineWorkbook.from_filelike(stream), source)
        except (CalamineError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{source.path} cannot be read as a workbook: {error}. Save the table as .xlsx or .csv."
            ) from None
    if errors := sum(isinstance(cell, CellError) for row in sheet.iter_rows(preserve_errors=True) for cell in row):
        _log.warning("%s: %d cells hold an error such as #N/A, and are read as blank.", source.path, errors)
    yield from grid_tables(lambda: _lines(sheet), str(source.path), source.expected, rows, unit="row")
