"""How a column was written in the fitted file, which settles what a later file leaves ambiguous."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class Habits:
    """The conventions of one column. A field is None if the file did not show it."""

    decimal: Decimal | None = None
    dates: DateOrder | None = None
    unit: str | None = None
    """A currency, "%", or "" for plain numbers."""
    years: Sequence[int] | None = None
    """The earliest and the latest year, which give two-digit years their century."""
