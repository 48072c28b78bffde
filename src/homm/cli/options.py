"""Options that several commands share."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from homm.errors import InputError

Seed = Annotated[int, typer.Option(min=0, max=2**62, help="The random seed.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out names, if it exists.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a setting, as in --set steps=500."),
]


def settings(changes: list[str] | None) -> dict[str, Any]:
    from homm.learners.homm.settings import check_names

    parsed: dict[str, Any] = {}
    for change in changes or []:
        name, equals, value = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set takes NAME=VALUE; got {change!r}.")
        try:
            parsed[name] = json.loads(value.lower())
        except ValueError:
            parsed[name] = value
    check_names(parsed)
    return parsed
