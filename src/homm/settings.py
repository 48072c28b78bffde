"""The one kind of settings: frozen dataclasses, whose values msgspec checks against their annotations."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self, get_args, get_type_hints

import msgspec
import numpy as np

from homm.errors import InputError, check_names

Natural = Annotated[int, msgspec.Meta(ge=0, description="a whole number from 0 up")]
_CONSTRAINED: dict[Any, Any] = {
    int: Annotated[int, msgspec.Meta(ge=1, description="a whole number from 1 up")],
    float: Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max, description="a number from 0 up")],
    bool: Annotated[bool, msgspec.Meta(description="True or False")],
}
FORMER_NAMES = {"probes": "queries", "probe_pairs": "query_pairs", "tests": "gates"}
"""Names that saved runs, commands and settings files may hold."""


@dataclass(frozen=True)
class Settings:
    """An `int` must be positive, a `Natural` may be zero, a `float` is not negative, and a `Literal` is a choice."""

    def changed(self, changes: Mapping[str, Any]) -> Self:
        annotations, changes = get_type_hints(type(self), include_extras=True), renamed(changes)
        check_names(changes, list(annotations))
        return replace(self, **{name: checked(name, value, annotations[name]) for name, value in changes.items()})


def renamed(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {FORMER_NAMES.get(name, name): value for name, value in settings.items()}


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as a built-in type, if it suits the annotation."""
    annotation = _CONSTRAINED.get(annotation, annotation)
    try:
        return msgspec.convert(value.item() if isinstance(value, np.generic) else value, annotation)
    except msgspec.ValidationError as error:
        parts = get_args(annotation)
        choices = f"one of {', '.join(map(str, parts))}" if parts else f"of another type ({error})"
        wanted = next((part.description for part in parts if isinstance(part, msgspec.Meta)), choices)
        raise InputError(f"Setting {name} must be {wanted}; got {value!r}.") from None
