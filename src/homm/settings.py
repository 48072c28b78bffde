"""Settings that check their own names and values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, ClassVar, Self, get_args, get_type_hints

from homm.errors import InputError


@dataclass(frozen=True)
class Checked:
    """Each field is a choice, a switch, a count or a number that is not negative."""

    may_be_zero: ClassVar[tuple[str, ...]] = ("steps",)
    """The counts that need not be positive."""

    def __post_init__(self) -> None:
        kinds = get_type_hints(type(self))
        for field in fields(self):
            _check(field.name, getattr(self, field.name), kinds[field.name], int(field.name not in self.may_be_zero))

    def changed(self, changes: Mapping[str, Any]) -> Self:
        check_names(changes, [field.name for field in fields(self)])
        return replace(self, **changes)


def check_names(given: Mapping[str, Any], names: list[str], what: str = "setting") -> None:
    if unknown := sorted(set(given) - set(names)):
        guess = "".join(f" Did you mean {name}?" for name in get_close_matches(unknown[0], names, n=1))
        raise InputError(f"Unknown {what} {unknown[0]!r}.{guess} The {what}s are: {', '.join(names)}.")


def _check(name: str, value: Any, kind: Any, least: int) -> None:
    if choices := get_args(kind):
        valid, wanted = value in choices, f"one of {', '.join(choices)}"
    elif kind is bool:
        valid, wanted = isinstance(value, bool), "True or False"
    elif kind is int:
        valid, wanted = isinstance(value, int) and value >= least, f"a whole number from {least} up"
    else:
        valid, wanted = isinstance(value, int | float) and 0 <= value < math.inf, "a number from 0 up"
    if not valid:
        raise InputError(f"Setting {name} must be {wanted}; got {value!r}.")
