"""Numbers written with a decimal point or a decimal comma, with or without thousands marks."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from homm.files.reading import Table

Decimal = Literal[".", ","]
MISSING = ("", "na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "-", "--", "–", "—", ".", "..", "...", "?")
LARGEST = 1e100


def is_missing(texts: pd.Series) -> Bool[np.ndarray, " value"]:
    return texts.str.lower().isin(MISSING).to_numpy()


def share_of_numbers(table: Table, column: str) -> float:
    """How many of the rows that have a value have a number, as a share."""
    codes, texts = table.distinct(column)
    readable = ~np.isnan(_parse(texts, ".")) | ~np.isnan(_parse(texts, ","))
    return float(readable[codes].sum() / max(1, (~is_missing(texts))[codes].sum()))


def numbers(
    table: Table, column: str, decimal: Decimal | None = None, may_be_missing: bool = False
) -> Float[np.ndarray, " row"]:
    """The column as numbers, NaN where a cell is missing. Text and ambiguous spellings are refused."""
    raw = table.raw(column)
    if pd.api.types.is_numeric_dtype(raw):
        values = raw.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, texts = table.distinct(column)
        values = _parse(texts, decimal or decimal_mark(table, column))[codes]
        if raw.dtype == object:
            # A workbook's numeric cells have no spelling to interpret.
            native = raw.map(type).isin([int, float]).to_numpy()
            values[native] = raw[native].to_numpy(dtype=float)
        table.refuse(np.isnan(values) & ~is_missing(texts)[codes], column, "is not a number like the column's others")
    table.refuse(np.abs(values) > LARGEST, column, f"is beyond ±{LARGEST:g}")
    if not may_be_missing:
        table.refuse(np.isnan(values), column, "needs a number")
    return values


def decimal_mark(table: Table, column: str) -> Decimal:
    """The mark that the column's spellings prove, or else the other columns'."""
    codes, texts = table.distinct(column)
    point, comma = _parse(texts, "."), _parse(texts, ",")
    doubtful = ~np.isnan(point + comma) & (point != comma)
    lead = _lead(point[codes], comma[codes])
    if not lead and doubtful.any():
        others = (table.distinct(other)[1] for other in table.columns if other != column)
        lead = sum(_lead(_parse(own, "."), _parse(own, ",")) for own in others)
    if not lead:
        # "1.234" is a plain decimal, except where semicolons suggest a decimal comma.
        unsure = doubtful & (texts.str.contains(",", regex=False).to_numpy() | (table.separator == ";"))
        table.refuse(unsure[codes], column, "may have a decimal mark or a thousands mark; say which with --decimal")
    return "," if lead < 0 else "."


def _lead(point: Float[np.ndarray, " value"], comma: Float[np.ndarray, " value"]) -> int:
    """How many more values can be read with a decimal point than with a decimal comma."""
    return int(np.isnan(comma).sum() - np.isnan(point).sum())


def _parse(texts: pd.Series, decimal: Decimal) -> Float[np.ndarray, " value"]:
    groups = "[" + ("," if decimal == "." else ".") + " '’\u00a0\u202f]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{2,3}})*{groups}[0-9]{{3}})"
    pattern = rf"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    signed = texts.astype("string").str.replace("^[−–]", "-", regex=True).str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    plain = signed.where(signed.str.fullmatch(pattern)).str.replace(groups, "", regex=True)
    return plain.str.replace(",", ".", regex=False).to_numpy(dtype=object, na_value="nan").astype(float)
