"""A model's named tasks and mappings, which are saved and reopened with it."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from torch import Tensor

from homm.api.tasks import KINDS, Embedded, check_owner
from homm.errors import InputError
from homm.runs.folder import STORE_LOCK, new_file, reporting
from homm.runs.saved import read_own
from homm.runs.tensors import write_tensors

if TYPE_CHECKING:
    from homm.api.model import Model


class Store(MutableMapping[str, Embedded]):
    """A dictionary that takes only this model's tasks and mappings. `model.save` writes it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._items: dict[str, Embedded] = {}
        self._on_disk: dict[Path, dict[str, Embedded]] = {}

    def __getitem__(self, name: str) -> Embedded:
        return self._items[name]

    def __setitem__(self, name: str, item: Embedded) -> None:
        if not isinstance(name, str) or not isinstance(item, Embedded):
            raise InputError(
                f"The store keeps tasks and mappings under text names; got {type(item).__name__} under {name!r}."
            )
        check_owner(self._model, item)
        self._items[name] = item

    def __delitem__(self, name: str) -> None:
        del self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def read(self, path: Path) -> None:
        self._items = read_embedded(self._model, path) if path.exists() else {}
        self._on_disk[path.resolve()] = dict(self._items)

    def write(self, path: Path) -> None:
        """Apply what changed here since `path` was last read or written, and keep what others put there."""
        before = self._on_disk.get(path.resolve(), {})
        if not self and not before:
            return
        with reporting(path), FileLock(path.with_name(STORE_LOCK)):
            saved = read_embedded(self._model, path) if path.exists() else {}
            kept = {name: item for name, item in saved.items() if name in self or name not in before}
            changed = {name: item for name, item in self.items() if name not in kept or item is not before.get(name)}
            tensors = {f"{type(item).__name__}/{name}": item.z for name, item in (kept | changed).items()}
            with new_file(path, overwrite=True) as staging:
                write_tensors(staging, tensors, model=self._model.fingerprint)
        self._on_disk[path.resolve()] = dict(self._items)


def read_embedded(model: Model, path: Path) -> dict[str, Embedded]:
    """The tasks and mappings in a file, by name. A file of one task has it under the empty name."""
    tensors, _ = read_own(path, model.fingerprint)
    return dict(_named(model, key, z) for key, z in tensors.items())


def _named(model: Model, key: str, z: Tensor) -> tuple[str, Embedded]:
    kind, _, name = key.partition("/")
    return name, KINDS[kind](model, z.to(model.device))
