"""Dates and times, in the spellings that people and spreadsheets use."""

from __future__ import annotations

import re
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from homm.files.numbers import is_missing
from homm.files.reading import Table

DateOrder = Literal["dmy", "mdy"]
_TIME = r"\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?\s*(?:[ap]m)?"
_THEN_TIME = rf"(?:[ T,]+{_TIME}\s*(?:Z|UTC|[-+]\d{{2}}:?\d{{2}})?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR_FIRST = rf"(?:\d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}{_THEN_TIME}|\d{{4}}[-/](?:0[1-9]|1[0-2]))"
_YEAR_LAST = rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.](?:\d{{4}}|\d{{2}}){_THEN_TIME}"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_NAMED = rf"{_WEEKDAY}(?:(?:{_DAY}[-. ]+{_MONTH}|{_MONTH} +{_DAY})[-, ]+\d{{2,4}}{_THEN_TIME}|{_MONTH}[- ]\d{{4}})"


def _matching(texts: pd.Series, pattern: str) -> np.ndarray:
    return texts.str.fullmatch(pattern, flags=re.IGNORECASE).to_numpy(dtype=bool)


def share_of_dates(table: Table, column: str) -> float:
    """How many of the rows that have a value have a date or a time, as a share."""
    codes, texts = table.distinct(column)
    dated = _matching(texts, f"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}|{_TIME})")
    return float(dated[codes].sum() / max(1, (~is_missing(texts))[codes].sum()))


def dates(table: Table, column: str, order: DateOrder | None = None) -> Float[np.ndarray, " row"]:
    """Seconds since 1970; for a bare time of day, since midnight. Zones are converted to UTC."""
    codes, texts = table.distinct(column)
    year_last = _matching(texts, _YEAR_LAST)
    if order is None and year_last.any():
        first, second = texts.str.extract(f"^{_YEAR_LAST}", flags=re.IGNORECASE).astype(float).to_numpy().T
        # Dates with dots are written day first wherever they are used.
        day_first = (first > 12).any() or texts[year_last].str.match(r"\d+\.").all()
        if not day_first and not (second > 12).any():
            cause = "may be day first or month first; say which with --dates dmy or --dates mdy"
            table.refuse((year_last & (first != second))[codes], column, cause)
        order = "dmy" if day_first else "mdy"
    # Year first, a spelling leaves the parser nothing to guess.
    parts = r"\2-\1" if order == "dmy" else r"\1-\2"
    plain = texts.str.replace(r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})", rf"\3-{parts}", regex=True)
    plain = plain.mask(
        year_last, plain.str.replace(r"^(\d{1,2})[-/.](\d{1,2})[-/.]([0-6]\d)\b", rf"20\3-{parts}", regex=True)
    )
    plain = plain.mask(
        year_last, plain.str.replace(r"^(\d{1,2})[-/.](\d{1,2})[-/.]([7-9]\d)\b", rf"19\3-{parts}", regex=True)
    )
    plain = plain.mask(_matching(texts, _TIME), "1970-01-01 " + texts)
    plain = plain.where(
        _matching(plain, f"(?:{_YEAR_FIRST}|{_NAMED})") & ~_matching(plain, r"\d{4}\D(?:1[3-9]|[2-9]\d)\D.*")
    )
    moments = pd.to_datetime(plain, format="mixed", errors="coerce", utc=True)
    seconds = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()[codes]
    table.refuse(np.isnan(seconds), column, "is not a date like the column's others")
    return seconds
