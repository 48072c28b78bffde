"""A table's rows as numbers."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int, UInt64
from torch import Tensor

Codes = Int[np.ndarray, " row"]


@dataclass(frozen=True)
class Records:
    """`condition` is a flat index into the condition columns' levels. `y` is NaN where nothing was measured."""

    entity: Codes
    condition: Codes
    x: Float[np.ndarray, "row input"]
    y: Float[np.ndarray, " row"]

    def __len__(self) -> int:
        return len(self.entity)

    def __getitem__(self, index: Any) -> Records:
        return Records(*(column[index] for column in self.columns().values()))

    def __add__(self, more: Records) -> Records:
        return Records(*map(np.concatenate, zip(self.columns().values(), more.columns().values(), strict=True)))

    def columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(np.ascontiguousarray(column)) for name, column in self.columns().items()}

    def measured(self) -> Records:
        return self[~np.isnan(self.y)]

    def tasks(self) -> Records:
        """One row of each entity in each of its conditions."""
        return self[~pd.Index(row_keys(self.entity, self.condition)).duplicated()]

    def sorted(self) -> Records:
        """By condition and entity, in an order that does not depend on the file's."""
        return self[np.lexsort((self.y, *self.x.T, self.entity, self.condition))]

    def points(self) -> UInt64[np.ndarray, " row"]:
        """A key that rows with the same inputs share."""
        return row_keys(*self.x.T)

    def by_condition(self) -> dict[int, Codes]:
        return {int(condition): rows for condition, rows in pd.Series(self.y).groupby(self.condition).indices.items()}


def row_keys(*columns: np.ndarray) -> UInt64[np.ndarray, " row"]:
    """A 64-bit hash of each row. Numbers are rounded in their last bits, which file formats do not all keep."""
    keys = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        if column.dtype == float:
            column = (np.ascontiguousarray(column + 0.0).view(np.uint64) + np.uint64(128)) >> np.uint64(8)
        keys = pd.util.hash_array(keys * np.uint64(1_000_003) + column.astype(np.uint64), categorize=False)
    return keys
