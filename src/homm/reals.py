"""Users' numbers as arrays: from lists, arrays, tensors or data frames, and finite."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from homm.errors import InputError

LARGEST_VALUE = 1e30


def reals(values: Any, name: str) -> Float[np.ndarray, "*shape"]:
    """In float64. The result may share memory with `values`."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().double()
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        masked = isinstance(values, np.ma.MaskedArray)
        array = np.ma.filled(values.astype(float), np.nan) if masked else np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if array.ndim and not (usable := np.abs(array) <= LARGEST_VALUE).all():
        place = tuple(np.argwhere(~usable)[0])
        value = "NaN" if np.isnan(array[place]) else array[place]
        raise InputError(f"{name} has {value} in row {place[0]}; values must be finite and within ±{LARGEST_VALUE:g}.")
    return array


def rows_of(values: Any, name: str) -> Float[Tensor, "row ..."]:
    """A copy, in which a single number for each row becomes a column."""
    array = np.atleast_1d(reals(values, name))
    return torch.from_numpy(np.array(array[:, None] if array.ndim == 1 else array, order="C"))
