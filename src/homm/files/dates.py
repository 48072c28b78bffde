"""Dates and times, in the spellings that people and spreadsheets use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from homm.files.habits import DateOrder, Habits
from homm.files.numbers import FAST_TEXT, is_missing
from homm.files.reading import Table

HOUR, DAY = 3600, 86_400
YEARS_AHEAD = 10  # how far into the future a two-digit year reaches, if nothing else places it
Seconds = Float[np.ndarray, " row"]

_TIME = r"\d{1,2}:\d{2}(?::\d{2}(?:[.,]\d+)?)? *(?:[ap]\.?m\.?)?"
_ZONE = r"z|utc|gmt|(?:utc|gmt)?[-+](?:0\d|1[0-4])(?::?[0-5]\d)?|(?:utc|gmt)[-+]\d(?::[0-5]\d)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ORDINAL, _YEAR = r"\d{1,2}(?:st|nd|rd|th)?", r"(?:\d{4}|\d{2})"
_DATES = (
    *(rf"\d{{4}}{mark}\d{{1,2}}{mark}\d{{1,2}}" for mark in ("-", "/", r"\.")),
    r"\d{4}[-/](?:0[1-9]|1[0-2])",
    rf"\d{{1,2}}[-/.]\d{{1,2}}[-/.]{_YEAR}",
    rf"{_WEEKDAY}(?:(?:{_ORDINAL}[-. ]+{_MONTH}|{_MONTH} +{_ORDINAL})[-, ]+{_YEAR}|{_MONTH}[- ]\d{{4}})",
)
_MOMENT = rf"^(?P<day>{'|'.join(_DATES)})?(?:(?:^|[ t,]+)(?P<time>{_TIME}) *(?P<zone>{_ZONE})?)?$"
_YEAR_LAST = r"^(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.](?P<year>\d+)$"


def share_of_dates(table: Table, column: str) -> float:
    """The fraction of the non-missing rows that hold a date or a time."""
    if (kind := table.raw(column).dtype.kind) in "iufM":
        return float(kind == "M" and table.raw(column).notna().any())
    (codes, texts), parts = table.distinct(column), table.once(_split, column)
    dated = (parts.day != "") | (parts.time != "")
    # 08:00-09:00 may be a span of time, or a time with a UTC offset. The suffixes are taken for offsets only if
    # they repeat and are in range.
    west = parts[(parts.day == "") & parts.zone.str.startswith("-")]
    if len(west) and (len(west) < 2 * west.zone.nunique() or _offsets(west.zone).min() < -11 * HOUR):
        dated[west.index] = False
    return float(dated.to_numpy(dtype=bool)[codes].sum() / max(1, (~is_missing(texts))[codes].sum()))


def has_days(table: Table, column: str) -> bool:
    """Whether the column has more than times of day."""
    return table.raw(column).dtype.kind == "M" or bool((table.once(_split, column).day != "").any())


def dates(table: Table, column: str, order: DateOrder | None = None) -> Seconds:
    """Seconds since 1970; for a bare time of day, since midnight. Zones are converted to UTC."""
    local, offsets = local_times(table, column, order)
    return local - np.nan_to_num(offsets)


def local_times(table: Table, column: str, order: DateOrder | None = None) -> tuple[Seconds, Seconds]:
    """What the clock showed, in seconds since 1970, and how far it was ahead of UTC: NaN where no zone is given."""
    raw = table.raw(column)
    if raw.dtype.kind == "M":
        moments = pd.DatetimeIndex(raw)
        local = _seconds(moments.tz_localize(None))
        offsets = np.round(local - _seconds(moments.tz_convert(None))) if moments.tz else np.full(len(raw), np.nan)
    else:
        codes, parts = table.distinct(column)[0], table.once(_split, column)
        days, spellings = pd.factorize(parts.day)
        midnights = _days(table, column, pd.Series(spellings), days[codes], order)[days]
        local = _seconds(midnights + _times(parts.time))[codes]
        local[((parts.day == "") & (parts.time == "")).to_numpy(dtype=bool)[codes]] = np.nan
        offsets = _offsets(parts.zone)[codes]
    table.refuse(np.isnan(local), column, "is not a date like the column's others")
    return local, offsets


def date_habits(table: Table, column: str, given: Habits) -> Habits:
    """`given`, completed with the date order and the range of years that the column shows."""
    local, _ = local_times(table, column, given.dates)
    years = years_of(local.min(), local.max()) if has_days(table, column) else None
    return replace(given, dates=given.dates or _proven_order(table, column), years=years)


def years_of(*seconds: float) -> list[int]:
    return (np.array(seconds).astype("datetime64[s]").astype("datetime64[Y]").astype(int) + 1970).tolist()


def _split(texts: pd.Series) -> pd.DataFrame:
    """Each text's day, time and zone, or "" for those it lacks."""
    spaced = texts.astype(FAST_TEXT).str.lower().str.replace("[\\s\u00a0\u202f]+", " ", regex=True)
    return spaced.str.extract(_MOMENT).fillna("")


def _days(table: Table, column: str, days: pd.Series, codes: np.ndarray, order: DateOrder | None) -> pd.DatetimeIndex:
    """Each distinct day's midnight. `codes` says which day each row has."""

    def refuse(wrong: Bool[np.ndarray, " day"], cause: str) -> None:
        table.refuse(np.asarray(wrong, dtype=bool)[codes], column, cause)

    days = days.astype(object)
    short = days.str.extract(r"^(?!\d{4})(.*\D)(\d\d)$").dropna()
    if len(short):
        full = days.str.extract(r"(\d{4})")[0].dropna().astype(int)
        near = table.usual(column).years or ((full.min(), full.max()) if len(full) else None)
        years = _full_years(short[1].astype(int), near)
        refuse(years.isna().reindex(days.index, fill_value=False), "may be in either century; write four-digit years")
        days[short.index] = short[0].astype(object) + years.astype(int).astype(str).astype(object)
    parts = days.str.extract(_YEAR_LAST).dropna()
    if len(parts):
        order = order or _proven_order(table, column) or table.usual(column).dates
        # Dates with dots are written day first wherever they are used.
        if order is None and not days[parts.index].str.contains(".", regex=False).all():
            differ = (parts["first"].astype(int) != parts.second.astype(int)).reindex(days.index, fill_value=False)
            refuse(differ, "may be day first or month first; say which with --dates dmy or --dates mdy")
        days = days.str.replace(_YEAR_LAST, r"\3-\1-\2" if order == "mdy" else r"\3-\2-\1", regex=True)
    # Numeric dates now have the year first. A month above 12 is blanked, or pandas would swap it with the day.
    days = days.mask(days.str.match(r"\d{4}\D(?:1[3-9]|[2-9]\d)\D")).replace("", "1970-01-01")
    return pd.DatetimeIndex(pd.to_datetime(days, format="mixed", errors="coerce"))


def _full_years(short: pd.Series, near: Sequence[int] | None) -> pd.Series:
    """Two-digit years with their century, or NaN where it cannot be told. `near` is a range of known years."""
    if near is not None:
        first = (near[0] + near[1] + 1) // 2 - 50
        years = first + (short - first) % 100
        return years.mask((years - 100 >= near[0]) | (years + 100 <= near[1]))
    first = date.today().year + YEARS_AHEAD - 99
    years = first + (short - first) % 100
    distinct = np.unique(years)
    gaps = np.diff(distinct, prepend=distinct[-1] - 100)
    if gaps[0] > YEARS_AHEAD or gaps[0] > gaps[1:].max(initial=0):
        return years
    # The cut-off between centuries would split a run of years. The run is kept whole if it crosses from 99 to 00,
    # which places it around 2000. Otherwise its century is unknown.
    start = distinct[gaps.argmax()] % 100
    return (1900 + start + (short - start) % 100).where([gaps.argmax() > 0 and (short < start).any()] * len(short))


def _proven_order(table: Table, column: str) -> DateOrder | None:
    """The order that the column's dates prove, or else that of the other columns."""
    if order := _column_order(table, column):
        return order
    # Another column is evidence only if its order differs from the one that it had in the fitted file.
    orders = {name: _column_order(table, name) for name in table.columns}
    changed = {order for name, order in orders.items() if order and order != table.usual(name).dates}
    return changed.pop() if len(changed) == 1 else None


def _column_order(table: Table, column: str) -> DateOrder | None:
    """Day first or month first, if a number above 12 in this column shows which."""
    if share_of_dates(table, column) < 0.5 or table.raw(column).dtype.kind == "M":
        return None
    parts = table.once(_split, column).day.str.extract(_YEAR_LAST).dropna().astype(int)
    return "dmy" if (parts["first"] > 12).any() else "mdy" if (parts.second > 12).any() else None


def _times(texts: pd.Series) -> pd.TimedeltaIndex:
    codes, times = pd.factorize(texts)
    ends = times.str.fullmatch(r"24:00(?::00(?:[.,]0+)?)? *").to_numpy(dtype=bool)
    plain = "1970-01-01 " + times.str.replace(r"([ap])\.?m\.?", r"\1m", regex=True).str.replace(",", ".")
    moments = pd.to_datetime(plain.astype(object).where(~ends, "1970-01-02"), format="mixed", errors="coerce")
    return (moments - pd.Timestamp("1970-01-01"))[codes]


def _offsets(texts: pd.Series) -> Seconds:
    codes, zones = pd.factorize(texts)
    parts = pd.Series(zones, dtype=object).str.extract(r"([-+])(\d\d?):?(\d\d)?$")
    size = parts[1].astype(float).fillna(0) * HOUR + parts[2].astype(float).fillna(0) * 60
    return size.where(parts[0] != "-", -size).where(np.asarray(zones != "", dtype=bool)).to_numpy()[codes]


def _seconds(moments: pd.DatetimeIndex) -> Seconds:
    return np.asarray((moments - pd.Timestamp("1970-01-01")).total_seconds())
