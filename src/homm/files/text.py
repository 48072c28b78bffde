"""Reads CSV and TSV files."""

from __future__ import annotations

import codecs
import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

import chardet
import pandas as pd

from homm.errors import InputError
from homm.files.cells import HEADER_WITHIN, MOST_COLUMNS, MOST_ROWS, Cells, as_text, best_header, check_size

SEPARATORS = ",;\t|"
SAMPLED_LINES = 10_000
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
_NAME_IT = "Save it as UTF-8, or name its encoding with --encoding."


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding if encoding is not None else "utf-8")
    except (LookupError, TypeError, ValueError):
        raise InputError(f"Unknown encoding {encoding!r}. Use a name such as utf-8, cp1252, cp1250 or gbk.") from None


def encoding_note(name: str, encoding: str) -> str:
    return f"{name} was read in the encoding {encoding}. If names look wrong, give the right one with --encoding."


def read_text(path: Path, columns: Sequence[str], encoding: str | None, code_page: str | None) -> Cells:
    encoding = codecs.lookup(encoding or _detect(path, code_page)).name
    content = _decode(path.read_bytes(), encoding)
    check_size(content.count("\n") - HEADER_WITHIN, 0)
    text = io.StringIO(content, newline=None)
    tops = {separator: _top(text, separator) for separator in SEPARATORS}
    separator = max(tops, key=lambda separator: best_header(tops[separator], columns)[0])
    _, above = best_header(tops[separator], columns)
    if not tops[separator]:
        raise InputError("has no header row." if content else "is empty.")
    header = tops[separator][above]
    check_size(0, len(header))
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
    frame = frame.set_axis([as_text(name) for name in header], axis=1)
    return Cells(frame, above + 2, separator, None if encoding.startswith("utf") else encoding)


def _detect(path: Path, code_page: str | None) -> str:
    """`code_page`, if given, is the only candidate besides Unicode."""
    # chardet scores only the start of what it is given, and digits drown the letters. So it gets the distinct
    # words that are not ASCII, wherever they are in the file. Latin-1 passes bytes through unchanged.
    with path.open(encoding="latin-1") as file:
        lines = "".join(islice(filterfalse(str.isascii, file), SAMPLED_LINES)).encode("latin-1")
    words = dict.fromkeys(lines.replace(b",", b" ").replace(b";", b" ").split())
    sample = b" ".join(word for word in words if not word.isascii())
    found = chardet.detect(
        sample,
        max_bytes=len(sample) + 1,
        encoding_era=chardet.EncodingEra.ALL if code_page else chardet.EncodingEra.MODERN_WEB,
        include_encodings=[*UNICODE, code_page] if code_page else None,
        # Nordic and Spanish names are often taken for Baltic or Vietnamese ones.
        exclude_encodings=None if code_page else ["cp1257", "cp1258"],
        no_match_encoding=None,
        prefer_superset=True,
        compat_names=False,
    )
    if found["encoding"] is None:
        raise InputError(f"is not text in an encoding that homm can recognise. {_NAME_IT}")
    return found["encoding"]


def _decode(data: bytes, encoding: str) -> str:
    try:
        content = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line, wrong = data.count(b"\n", 0, error.start) + 1, error.object[error.start : error.end].hex(" ")
        raise InputError(f"is not {encoding} text: line {line} has the bytes {wrong}. {_NAME_IT}") from None
    if (zero := content.find("\0")) >= 0:
        line = content.count("\n", 0, zero) + 1
        raise InputError(f"is not {encoding} text: line {line} has a zero byte. {_NAME_IT}")
    return content


def _top(text: io.StringIO, separator: str) -> list[list[str]]:
    """The rows among which the header lies. They end at a cell too long for `csv`, which no header has."""
    text.seek(0)
    rows, top = csv.reader(islice(text, 10 * HEADER_WITHIN), delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):
        for row in islice(rows, HEADER_WITHIN):
            top.append(row[: MOST_COLUMNS + 1])
    return top
