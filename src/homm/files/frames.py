"""Tables in memory, from any data frame library."""

from __future__ import annotations

from collections.abc import Mapping

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from homm.errors import InputError


def as_frame(source: object) -> pd.DataFrame | None:
    """A pandas or Polars frame, an Arrow table or a dict of columns, as a pandas frame. None for anything else."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, Mapping):
        return _from_columns(source)
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return frame.to_pandas() if isinstance(frame, nw.DataFrame) else None


def _from_columns(columns: Mapping[object, object]) -> pd.DataFrame:
    """Columns are matched by position, and a single value stands for a whole column."""
    try:
        return pd.DataFrame(
            {name: values if pd.api.types.is_scalar(values) else _column(values) for name, values in columns.items()},
            index=[0] if columns and all(map(pd.api.types.is_scalar, columns.values())) else None,
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"The dict is not a table, which needs flat columns of one length: {error}") from None


def _column(values: object) -> object:
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.to_pandas().array
    return np.asarray(values) if hasattr(values, "__array__") and not isinstance(values, pd.Index) else values
