"""Finds the header and the rows in a CSV, TSV, Parquet or xlsx file, or in a data frame."""

from __future__ import annotations

import csv
import difflib
import io
import unicodedata
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer
import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from homm.errors import InputError

Source: TypeAlias = str | PathLike[str] | pd.DataFrame
MOST_BYTES, MOST_ROWS, MOST_COLUMNS = 2**31, 20_000_000, 2000
HEADER_WITHIN = 100  # rows
SEPARATORS = ",;\t|"


def fold(text: object) -> str:
    """A spelling without differences of case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def nearest(word: str, known: Iterable[str]) -> list[str]:
    spellings = {fold(name): name for name in known}
    return [spellings[match] for match in difflib.get_close_matches(fold(word), spellings, cutoff=0.5)]


@dataclass(frozen=True)
class Table:
    """All of a file's rows and columns, as they were written. Text files give text, and nothing is guessed."""

    name: str
    frame: pd.DataFrame
    columns: dict[str, int]
    """Where each column that was asked for is."""
    rows: Int[np.ndarray, " row"]
    """Each row's number, as a spreadsheet shows it."""
    separator: str | None = None
    _distinct: dict[str, tuple[np.ndarray, pd.Series]] = field(default_factory=dict, init=False, repr=False)

    def has(self, column: str) -> bool:
        return column in self.columns

    def raw(self, column: str) -> pd.Series:
        return self.frame.iloc[:, self.columns[column]]

    def where(self, keep: Bool[np.ndarray, " row"]) -> Table:
        return replace(self, frame=self.frame[keep].reset_index(drop=True), rows=self.rows[keep])

    def distinct(self, column: str) -> tuple[Int[np.ndarray, " row"], pd.Series]:
        """The column's distinct values as trimmed text, and which of them each row has."""
        if column not in self._distinct:
            self._distinct[column] = _distinct(self.raw(column))
        return self._distinct[column]

    def text(self, column: str) -> pd.Series:
        codes, values = self.distinct(column)
        return values.take(codes).reset_index(drop=True)

    def refuse(self, wrong: Bool[np.ndarray, " row"], column: str, cause: str) -> None:
        """Raise, naming the first of the wrong rows, if there is one."""
        if wrong.any():
            first = int(np.argmax(wrong))
            value = _as_text(self.raw(column).iloc[first])
            others = f" So do {wrong.sum() - 1:,} more rows." if wrong.sum() > 1 else ""
            shown = repr(value[:60]) if value else "an empty cell"
            raise InputError(
                f"{self.name}, row {self.rows[first]}, has {shown} in column {column!r}, which {cause}.{others}"
            )


def read_table(source: Source, columns: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read a table that must have `columns`, in any letter case, under any title."""
    separator = None
    if isinstance(source, pd.DataFrame):
        name, first_row = "The data frame", 0
        indexed = any(level is not None and level not in source.columns for level in source.index.names)
        frame = source.reset_index() if indexed else source
    else:
        path = Path(source).expanduser()
        name = str(source)
        try:
            frame, first_row, separator = _read_file(path, columns)
        except InputError as error:
            raise InputError(f"{name} {error}") from None
        except (OSError, ValueError, KeyError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or str(error).strip()
            raise InputError(f"{name} cannot be read as a table: {cause}") from None
    if excess := _excess(*frame.shape):
        raise InputError(f"{name} {excess}")
    header = [str(column) for column in frame.columns]
    places = {column: _place(header, column, name, column in optional) for column in (*columns, *optional)}
    found = {column: place for column, place in places.items() if place is not None}
    rows = first_row + np.arange(len(frame))
    if not isinstance(source, pd.DataFrame):
        keep = _data_rows(frame, found)
        frame, rows = frame[keep].reset_index(drop=True), rows[keep]
    if frame.empty:
        raise InputError(f"{name} has no rows.")
    return Table(name, frame, found, rows, separator)


def _read_file(path: Path, columns: Sequence[str]) -> tuple[pd.DataFrame, int, str | None]:
    """The rows under the header, the number of the first of them, and a text file's separator."""
    suffix = path.suffix.lower()
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"is over the limit of {MOST_BYTES // 2**30} GiB.")
    if suffix in (".parquet", ".pq"):
        from pyarrow import parquet

        metadata = parquet.read_metadata(path)
        if excess := _excess(metadata.num_rows, metadata.num_columns):
            raise InputError(excess)
        frame = pd.read_parquet(path)
        return frame.reset_index() if any(frame.index.names) else frame, 1, None
    if suffix in (".xlsx", ".xlsm"):
        return *_read_workbook(path, columns), None
    if suffix in (".xls", ".ods", ".numbers", ".zip", ".gz"):
        raise InputError(f"is a {suffix} file. Save it as CSV, TSV, Parquet or xlsx.")
    return _read_text(path, columns)


def _read_text(path: Path, columns: Sequence[str]) -> tuple[pd.DataFrame, int, str]:
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None:
        raise InputError("is not text that homm can read. Save it as UTF-8.")
    if excess := _excess(str(decoded).count("\n") - HEADER_WITHIN, 0):
        raise InputError(excess)
    text = io.StringIO(str(decoded).removeprefix("\ufeff"), newline=None)
    tops = {separator: _top(text, separator) for separator in SEPARATORS}
    separator = max(tops, key=lambda separator: _best_header(tops[separator], columns)[0])
    _, above = _best_header(tops[separator], columns)
    if not tops[separator]:
        raise InputError("is empty.")
    header = tops[separator][above]
    if excess := _excess(0, len(header)):
        raise InputError(excess)
    text.seek(0)
    # One column to spare, for rows that end in a separator.
    frame = pd.read_csv(
        text,
        sep=separator,
        header=None,
        names=range(len(header) + 1),
        skiprows=above,
        nrows=MOST_ROWS + 2,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).iloc[1:]
    if (spilled := frame.pop(len(header)).str.strip() != "").any():
        raise InputError(
            f"has more cells in row {above + 1 + spilled.idxmax()} than in its header. "
            f"Put quotes around a value that contains {separator!r}."
        )
    return frame.set_axis([_as_text(name) for name in header], axis=1), above + 2, separator


def _top(text: io.StringIO, separator: str) -> list[list[str]]:
    """The rows among which the header lies. Under the wrong separator, a whole line is one very long cell."""
    text.seek(0)
    limit = csv.field_size_limit(MOST_BYTES - 1)
    try:
        rows = csv.reader(islice(text, 10 * HEADER_WITHIN), delimiter=separator, skipinitialspace=True)
        return [row[: MOST_COLUMNS + 1] for row in islice(rows, HEADER_WITHIN)]
    finally:
        csv.field_size_limit(limit)


def _read_workbook(path: Path, columns: Sequence[str]) -> tuple[pd.DataFrame, int]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise InputError(f"unpacks to over the limit of {MOST_BYTES // 2**30} GiB.")
    with pd.ExcelFile(path, engine="openpyxl") as book:
        options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
        tops = pd.read_excel(book, None, nrows=HEADER_WITHIN, **options)
        headers = {sheet: _best_header(top.to_numpy().tolist(), columns) for sheet, top in tops.items()}
        complete = [sheet for sheet, (score, _) in headers.items() if score[0] == len(columns)]
        if len(complete) > 1:
            raise InputError(f"has the columns in several sheets ({', '.join(complete)}). Keep the rows in one.")
        sheet = max(headers, key=lambda sheet: headers[sheet][0])
        frame, above = pd.read_excel(book, sheet, **options), headers[sheet][1]
    if frame.empty:
        raise InputError("is empty.")
    return frame.iloc[above + 1 :].set_axis([_as_text(name) for name in frame.iloc[above]], axis=1), above + 2


def _best_header(top: list[list[Any]], columns: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The first row with most of the wanted names, or else with most cells: its score and its position."""
    wanted = {fold(column) for column in columns}
    cells = [{fold(_as_text(cell)) for cell in row} - {""} for row in top]
    scores = [(len(wanted & row), 0 if wanted & row else len(row)) for row in cells] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def _place(header: list[str], column: str, name: str, optional: bool) -> int | None:
    matches = [place for place, own in enumerate(header) if own == column] or [
        place for place, own in enumerate(header) if fold(own) == fold(column)
    ]
    if len(matches) > 1:
        raise InputError(f"{name} has {len(matches)} columns named {column!r}. Rename all but one.")
    if not matches and not optional:
        close = nearest(column, header)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"{name} has no column {column!r}.{hint} Its columns are: {', '.join(header[:30])}.")
    return matches[0] if matches else None


def _data_rows(frame: pd.DataFrame, columns: dict[str, int]) -> Bool[np.ndarray, " row"]:
    """Leave out empty rows, repeats of the header, and one-cell notes under the table."""
    filled: np.ndarray = np.zeros(len(frame), dtype=int)
    repeats = np.ones(len(frame), dtype=bool)
    for place in range(frame.shape[1]):
        codes, texts = _distinct(frame.iloc[:, place])
        filled += (texts != "").to_numpy()[codes]
        if place in columns.values():
            repeats &= (texts == frame.columns[place]).to_numpy()[codes]
    above_last = np.flip(np.logical_or.accumulate(np.flip(filled > 1)))
    return (filled > 0) & ~repeats & above_last


def _distinct(column: pd.Series) -> tuple[Int[np.ndarray, " row"], pd.Series]:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    if isinstance(values.dtype, pd.StringDtype):
        return codes, pd.Series(values).fillna("").str.strip().str.replace(r"^'([-+=@])", r"\1", regex=True).astype(
            object
        )
    return codes, pd.Series([_as_text(value) for value in values.tolist()], dtype=object)


def _as_text(value: object) -> str:
    if isinstance(value, str):
        text = value.strip()
        return text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**53:
        return str(int(value))
    return "" if pd.isna(value) is True else str(value).removesuffix(" 00:00:00")


def _excess(rows: int, columns: int) -> str | None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS:
        return f"is over the limit of {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns."
    return None
