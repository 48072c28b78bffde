"""Brings what an earlier format saved up to the present one, a version at a time.

To change a format: raise `FORMAT_VERSION`, add a `Migration` from the last version, and add runs to tests/saved.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from homm.runs import format_1
from homm.runs.contents import Contents
from homm.runs.folder import FORMAT_VERSION
from homm.runs.tensors import TensorFile


@dataclass(frozen=True)
class Migration:
    """From one version to the next, for each thing that is saved."""

    model: Callable[[Contents], Contents]
    tasks: Callable[[TensorFile], TensorFile]
    checkpoint: Callable[[TensorFile], TensorFile]
    is_whole: Callable[[Contents], bool] | None = None
    """How that version's models are checked for damage, if not by the present checksum."""


MIGRATIONS = {1: Migration(format_1.model, format_1.tasks, format_1.checkpoint, format_1.is_whole)}


def migrations_from(version: int) -> list[Migration]:
    return [MIGRATIONS[step] for step in range(version, FORMAT_VERSION)]
