"""Writes a table, in which users' text stays text."""

from __future__ import annotations

import io
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd

from homm.errors import InputError

FORMATS = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
WORKBOOK_ROWS = 1_048_575
_FORMULA = r"(?![-+]?[\d.,]+(?:[eE][-+]?\d+)?$)(?=\s*[-+=@]|[\t\r])"
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def check_format(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End its name with one of {', '.join(FORMATS)}.")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        if frame.columns.has_duplicates:
            raise InputError("Parquet cannot hold two columns of one name. Rename one, or write CSV.")
        frame.astype({name: "string" for name in frame if frame[name].dtype == object}).to_parquet(path, index=False)
    elif suffix == ".xlsx":
        _write_workbook(frame, path)
    else:
        safe = pd.concat([_escape_formulas(column) for _, column in frame.items()], axis=1)
        header = _escape_formulas(pd.Series(frame.columns.astype(str))).tolist()
        text = safe.to_csv(sep="\t" if suffix == ".tsv" else ",", index=False, header=header)
        # Without a byte-order mark, Excel takes UTF-8 for the computer's own code page.
        path.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")


def _escape_formulas(column: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running text as a formula. Reading removes it again."""
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column):
        return column
    codes, values = pd.factorize(column, use_na_sentinel=False)
    safe = [f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value for value in values]
    return pd.Series(safe, dtype=object).take(codes).set_axis(column.index)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(frame) > WORKBOOK_ROWS:
        raise InputError(f"{len(frame):,} rows do not fit in a workbook. Write CSV or Parquet.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if not isinstance(value, str) and not getattr(value, "tzinfo", None):
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, _CONTROL.sub("\ufffd", str(value)))
        text.data_type = "s"
        return text

    # What openpyxl leaves open after a failed write fails again when it is collected, and prints a traceback.
    # So the archive is made in memory, and the sheet's temporary file is closed here.
    archive = io.BytesIO()
    try:
        for row in chain([frame.columns], frame.itertuples(index=False)):
            sheet.append([cell(value) for value in row])
        sheet.close()
        book.save(archive)
    except BaseException:
        for stream in (sheet._rows, sheet._writer):
            with suppress(Exception):
                stream.close()
        raise
    path.write_bytes(archive.getbuffer())
