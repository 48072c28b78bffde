"""All that fitting a table gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from homm.tables.basis import Basis
from homm.tables.library import Library
from homm.tables.records import Records
from homm.tables.schema import Schema


@dataclass(eq=False, repr=False)
class FittedTable:
    schema: Schema
    basis: Basis
    records: Records
    calibration: float
    results: dict[str, Any]
    links: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def library(self) -> Library:
        return Library(self.basis, self.records.measured(), self.schema.shape, self.links)
