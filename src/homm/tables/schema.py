"""What each column of a user's table means, and how its cells become numbers and come back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from homm.errors import InputError
from homm.files.cells import fold
from homm.files.dates import date_habits, share_of_dates
from homm.files.habits import Habits
from homm.files.numbers import is_missing, number_habits, numbers, share_of_numbers, unit
from homm.files.reading import Table
from homm.tables.clocks import Clock
from homm.tables.names import UNKNOWN, Names, Spelling
from homm.tables.records import Codes, Records

MOST_CLASSES, MOST_CATEGORIES, MOST_INPUTS, MOST_COMBINATIONS = 50, 10_000, 100, 10**12
MARGIN = 0.1  # An input may lie this far beyond its fitted range, as a fraction of that range.
SUGGESTIONS = 200  # Only this many unknown names get a search for near spellings.


@dataclass(frozen=True)
class Variable:
    """An input or the target."""

    column: str
    kind: Literal["number", "date", "category"]
    categories: Names | None = None
    low: float = 0.0
    high: float = 0.0
    clock: Clock | None = None

    @classmethod
    def of(
        cls, table: Table, column: str, categorical: bool, spelling: Spelling, entities: Codes, target: bool = False
    ) -> Variable:
        if not categorical and share_of_numbers(table, column) >= 0.5:
            variable = cls(column, "number")
        elif not categorical and not target and share_of_dates(table, column) >= 0.5:
            variable = cls(column, "date", clock=Clock.of(table, column, spelling.dates, entities))
        else:
            named = table.where(~_blank(table, column)) if target else table
            if named.frame.empty:
                raise InputError(f"{table.name} has no values in its target column {column!r}.")
            names, most = Names.of(named, column, True, spelling), MOST_CLASSES if target else MOST_CATEGORIES
            if len(names) > most:
                cause = (
                    f"is not a number, and the column's {len(names):,} values are over the limit of {most:,} categories"
                )
                named.refuse(np.arange(len(named.frame)) == 0, column, cause)
            return cls(column, "category", names)
        values = variable.read(table, spelling, entities, target)
        return replace(variable, low=float(np.nanmin(values)), high=float(np.nanmax(values)))

    @property
    def span(self) -> str:
        return " to ".join(map(str, self.write(np.array([self.low, self.high]))))

    def read(
        self, table: Table, spelling: Spelling, entities: Codes, may_be_missing: bool = False
    ) -> Float[np.ndarray, " row"]:
        """Numbers, seconds, or category codes with UNKNOWN for new ones."""
        if self.clock is not None:
            return self.clock.read(table, self.column, spelling.dates, entities)
        if self.categories is None:
            values = numbers(table, self.column, spelling.decimal, may_be_missing)
            self._check_percentages(table, values)
            return values
        codes = self.categories.codes(table, spelling).astype(float)
        return np.where(_blank(table, self.column), np.nan, codes) if may_be_missing else codes

    def write(self, values: Float[np.ndarray, " row"], entities: Codes | None = None) -> Any:
        if self.categories is not None:
            return np.array([*self.categories.names, None], dtype=object)[np.nan_to_num(values, nan=-1).astype(int)]
        if self.clock is not None:
            return self.clock.write(values, entities)
        return values.astype(np.int64) if np.all((values % 1 == 0) & (np.abs(values) < 2**53)) else values

    def _check_percentages(self, table: Table, values: Float[np.ndarray, " row"]) -> None:
        """Where only one of two files has % signs, refuse values that fit far better on the other's scale."""
        fitted, sizes = table.usual(self.column).unit, np.abs(values)
        if fitted is None or (fitted == "%") == (unit(table, self.column) == "%") or not (sizes > 0).any():
            return
        typical, largest = np.median(sizes[sizes > 0]), max(abs(self.low), abs(self.high))
        if fitted == "%" and typical > 3 * largest:
            cause = f"has no % sign, while the fitted table has percentages ({self.span}); write 12% or 0.12"
            table.refuse(sizes >= typical, self.column, cause)
        if fitted != "%" and largest > 1 and typical < max(self.low / 3, largest / 30):
            cause = f"is a percentage, while the fitted table has plain numbers ({self.span}); remove the % sign"
            table.refuse(sizes > 0, self.column, cause)


@dataclass(frozen=True)
class Schema:
    entities: Names
    levels: list[Names]
    inputs: list[Variable]
    target: Variable
    habits: dict[str, Habits] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        table: Table,
        entity: str,
        conditions: Sequence[str],
        inputs: Sequence[str],
        target: str,
        categorical: Sequence[str],
        spelling: Spelling,
    ) -> Schema:
        forced = {fold(column) for column in categorical}
        if stray := forced - {fold(column) for column in (*inputs, target)}:
            raise InputError(f"Only an input or the target can be marked categorical, and {stray.pop()!r} is neither.")
        if len(inputs) > MOST_INPUTS:
            raise InputError(f"{len(inputs)} inputs is over the limit of {MOST_INPUTS}.")
        cell = [entity, *conditions, *inputs]
        names = [Names.of(table, column, column != entity, spelling, cell) for column in (entity, *conditions)]
        if math.prod(map(len, names[1:])) > MOST_COMBINATIONS:
            raise InputError(f"The condition columns have over {MOST_COMBINATIONS:,} combinations of levels.")
        entities = names[0].codes(table, spelling)
        variables = [
            Variable.of(table, column, fold(column) in forced, spelling, entities, column == target)
            for column in (*inputs, target)
        ]
        habits = {column: _habits(table, column, spelling) for column in (*conditions, *inputs, target)}
        return cls(names[0], names[1:], variables[:-1], variables[-1], habits)

    @property
    def query_columns(self) -> list[str]:
        return [part.column for part in (self.entities, *self.levels)] + [part.column for part in self.inputs]

    @property
    def shape(self) -> tuple[int, ...]:
        """How many levels each condition column has."""
        return tuple(map(len, self.levels))

    @property
    def outputs(self) -> int:
        return 1 if self.target.categories is None else len(self.target.categories)

    def encode(self, table: Table, spelling: Spelling, measured: bool) -> tuple[Records, np.ndarray]:
        """The rows as numbers, and for each the reason that it cannot be used, or "". Those rows hold zeros."""
        reasons = np.full(len(table.frame), "", dtype=object)
        named = (self.entities, *self.levels)
        codes = [_flag_unknown(names, names.codes(table, spelling), table, reasons) for names in named]
        columns, entities = [], self.entities.codes(table, spelling)
        for variable in self.inputs:
            values = variable.read(table, spelling, entities)
            if variable.categories is not None:
                values = _flag_unknown(variable.categories, values, table, reasons)
            else:
                margin = MARGIN * (variable.high - variable.low)
                outside = (values < variable.low - margin) | (values > variable.high + margin)
                reasons[outside & (reasons == "")] = f"{variable.column} is outside the fitted range, {variable.span}"
            columns.append(values)
        y = self.target.read(table, spelling, entities, True) if measured else np.full(len(reasons), np.nan)
        if self.target.categories is not None:
            y = _flag_unknown(self.target.categories, y, table, reasons)
        return Records(codes[0], np.ravel_multi_index(codes[1:], self.shape), np.column_stack(columns), y), reasons

    def decode(self, records: Records) -> pd.DataFrame:
        codes = (records.entity, *np.unravel_index(records.condition, self.shape))
        columns = zip((self.entities, *self.levels), codes, strict=True)
        frame = {names.column: np.array(names.names, dtype=object)[positions] for names, positions in columns}
        inputs = zip(self.inputs, records.x.T, strict=True)
        return pd.DataFrame(frame | {variable.column: variable.write(x, records.entity) for variable, x in inputs})

    def describe(self, condition: int) -> str:
        codes = np.unravel_index(condition, self.shape)
        return " × ".join(levels.names[code] for levels, code in zip(self.levels, codes, strict=True))


def check_roles(entity: str, conditions: Sequence[str], inputs: Sequence[str], target: str) -> None:
    if not conditions or not inputs:
        raise InputError("Name at least one condition column and one input column.")
    roles = [("the entity", entity), *(("a condition", c) for c in conditions), *(("an input", c) for c in inputs)]
    seen: dict[str, str] = {}
    for role, column in [*roles, ("the target", target)]:
        if fold(column) in seen:
            raise InputError(f"Column {column!r} is {role} and also {seen[fold(column)]}. A column has one role.")
        seen[fold(column)] = role


def _flag_unknown(names: Names, codes: np.ndarray, table: Table, reasons: np.ndarray) -> Codes:
    """Writes a reason into `reasons` for each row with an unknown name, and replaces its code by 0."""
    if (unknown := (codes == UNKNOWN) & (reasons == "")).any():
        positions, texts = pd.factorize(table.text(names.column)[unknown])
        messages = [names.unknown(text, suggest=index < SUGGESTIONS) for index, text in enumerate(texts)]
        reasons[unknown] = np.array(messages, dtype=object)[positions]
    return np.where(codes == UNKNOWN, 0, codes)


def _blank(table: Table, column: str) -> np.ndarray:
    """Rows without a class. "None" and "-" are classes that people use; "NA" is how programs write no value."""
    codes, texts = table.distinct(column)
    return (is_missing(texts) & ~texts.str.lower().isin(["none", "-"]).to_numpy())[codes]


def _habits(table: Table, column: str, spelling: Spelling) -> Habits:
    """The column's decimal mark, date order and unit: those that the user gave, and those that its values prove."""
    given = Habits(spelling.decimal, spelling.dates)
    with suppress(InputError):  # A column of names may have ambiguous values or mixed units.
        if share_of_numbers(table, column) >= 0.5:
            return number_habits(table, column, given)
        if share_of_dates(table, column) >= 0.5:
            return date_habits(table, column, given)
    return given
