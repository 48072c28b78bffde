"""Reads xlsx files."""

from __future__ import annotations

import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta
from html import unescape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from openpyxl import load_workbook
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from homm.errors import InputError
from homm.files.cells import HEADER_WITHIN, MOST_BYTES, MOST_COLUMNS, Cells, as_text, best_header, fold

Grid = Shaped[np.ndarray, "row column"]
ByCell = dict[int, dict[int, str]]
# openpyxl's streaming reader reports neither merged cells nor formulas without a value, so the XML is searched.
_MERGED = re.compile(rb"""mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\s([^>]*)>\s*<(?:\w+:)?f\b[^>]*?(?:/>|>([^<]*)<[^>]*>)\s*(?:<(?:\w+:)?v\b[^>/]*>([^<]*))?"
)
# What openpyxl makes of the time 24:00: a duration, or a date in either of Excel's two calendars.
_ONE_DAY = (timedelta(days=1), datetime(1900, 1, 1), datetime(1904, 1, 2))


def read_workbook(path: Path, columns: Sequence[str]) -> Cells:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise InputError(f"unpacks to over the limit of {MOST_BYTES // 2**30} GiB.")
        properties = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("/workbook.xml"))
    with closing(load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book:
        sheet = _choose_sheet(book, columns)
        grid, formats, faults = _read_cells(sheet)
        with sheet._get_source() as source:
            xml = source.read()
    calculated = not re.search(rb"""fullCalcOnLoad=["'](?:1|true)""", properties)
    for cell, formula in _formulas_without_values(xml, calculated):
        row, column = coordinate_to_tuple(cell)
        grid[row - 1 : row, column - 1 : column] = f"={formula}"
        faults[column - 1][row] = (
            f"sheet {sheet.title!r}, cell {cell}, has a formula with no stored value. "
            "Open the file in a spreadsheet, recalculate and save it, or write values in place of formulas."
        )
    merged = [range_boundaries(cells.decode()) for cells in _MERGED.findall(xml)]
    for left, top, _, bottom in merged:
        grid[top:bottom, left - 1 : left] = grid[top - 1 : top, left - 1 : left]
    _, above = best_header(grid[:HEADER_WITHIN].tolist(), columns)
    for left, top, right, bottom in merged:
        # A title or a note is alone in its row, and stays one cell.
        if right > left and top > above + 1 and (grid[top - 1 : top] != "").sum() > 1:
            grid[top - 1 : bottom, left:right] = grid[top - 1 : top, left - 1 : left]
    used = np.flatnonzero((grid != "").any(axis=0))
    if not len(used):
        raise InputError("is empty.")
    grid = grid[:, : used[-1] + 1]
    frame = pd.DataFrame(grid[above + 1 :], columns=_header(grid[: above + 1], columns), dtype=object)
    return Cells(frame, above + 2, formats=dict(formats), faults=dict(faults))


def _choose_sheet(book: Any, columns: Sequence[str]) -> Any:
    scores = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs record them wrongly
        scores[sheet.title], _ = best_header(list(sheet.iter_rows(max_row=HEADER_WITHIN, values_only=True)), columns)
    complete = [title for title, score in scores.items() if score[0] == len(columns)]
    if len(complete) > 1:
        raise InputError(f"has the columns in several sheets ({', '.join(complete)}). Keep the rows in one.")
    return book[max(scores, key=scores.__getitem__)]


def _read_cells(sheet: Any) -> tuple[Grid, ByCell, ByCell]:
    """The values, with "" for none; the formats of the numbers; and the errors."""
    formats: ByCell = defaultdict(dict)
    faults: ByCell = defaultdict(dict)

    def read(cell: Any) -> object:
        value, kind = cell.value, cell.data_type
        if value is None or (kind == "e" and value == "#N/A"):
            return ""
        if kind == "n":
            if cell.number_format != "General":
                formats[cell.column - 1][cell.row] = cell.number_format
            return int(value) if value % 1 == 0 else value
        if kind == "e":
            faults[cell.column - 1][cell.row] = (
                f"sheet {sheet.title!r}, cell {cell.coordinate}, has the error {value}. Correct the cell, or empty it."
            )
        elif kind == "d" and value in _ONE_DAY:
            shows_date = re.search("[dy]", re.sub(r"\[.*?]", "", cell.number_format.lower()))
            return value if shows_date else "24:00:00"
        return value

    rows = [list(map(read, row)) for row in sheet.iter_rows()]
    grid = np.full((len(rows), min(max(map(len, rows), default=0), MOST_COLUMNS + 1)), "", dtype=object)
    for place, row in enumerate(rows):
        grid[place, : len(row)] = row[: grid.shape[1]]
    return grid, formats, faults


def _formulas_without_values(xml: bytes, calculated: bool) -> list[tuple[str, str]]:
    """The coordinate and text of each formula with no stored result, or with 0 in an uncalculated workbook."""
    absent = (b"",) if calculated else (b"", b"0")
    return [
        (cell[1].decode(), unescape(formula.decode(errors="replace")))
        for attributes, formula, value in (_FORMULA.findall(xml) if re.search(rb"f[ >/]", xml) else [])
        if value.strip() in absent
        and not re.search(rb"""\bt=["']str""", attributes)  # a formula may give empty text
        and (cell := re.search(rb"""\br=["'](\w+)""", attributes))
    ]


def _header(top: Grid, columns: Sequence[str]) -> list[str]:
    """The last row's names. In a header of several rows, a wanted name may stand above an empty cell."""
    header = [as_text(cell) for cell in top[-1]]
    missing = set(map(fold, columns)) - set(map(fold, header))
    return [
        name or next((as_text(cell) for cell in cells if fold(as_text(cell)) in missing), "")
        for name, cells in zip(header, top.T, strict=True)
    ]
