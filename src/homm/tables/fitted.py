"""The state of a fitted table, which the model and its report share."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from homm.tables.basis import Basis
from homm.tables.graph import ConditionGraph
from homm.tables.records import Records
from homm.tables.schema import Schema


@dataclass(eq=False, repr=False)
class FittedTable:
    schema: Schema
    basis: Basis
    records: Records
    calibration: float
    """The intervals' half-width in standard deviations, or the least probability of a class in a prediction set."""
    results: dict[str, Any]
    saved_mappings: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def graph(self) -> ConditionGraph:
        return ConditionGraph(self.basis, self.records.measured(), self.schema.shape, self.saved_mappings)
