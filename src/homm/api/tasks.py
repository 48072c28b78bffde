"""Tasks and mappings: embeddings that know their model. None of them ever changes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from homm.api import arrays
from homm.errors import InputError
from homm.learners.homm.refining import refine
from homm.runs.folder import Location, new_file
from homm.runs.tensors import write_tensors

if TYPE_CHECKING:
    from homm.api.model import Model


class Embedded:
    """Points of a model's latent space."""

    def __init__(self, model: Model, z: Float[Tensor, "*task embedding"]) -> None:
        self.model = model
        self.z = _finite(z)

    @property
    def embedding(self) -> Float[np.ndarray, "*task embedding"]:
        """A copy, of the same length for every task and mapping of the model."""
        missing = self.model.network.embedding_size - self.z.shape[-1]
        return torch.nn.functional.pad(self.z, (0, missing)).cpu().numpy().copy()

    def save(self, path: Location, overwrite: bool = False) -> None:
        """Write it to a file that `model.load_task` opens."""
        with new_file(path, overwrite) as staging:
            write_tensors(staging, {type(self).__name__: self.z}, model=self.model.fingerprint)

    def __repr__(self) -> str:
        return f"<homm.{type(self).__name__} of model {self.model.fingerprint[:8]}>"


class Task(Embedded):
    """One task, however it was obtained."""

    def predict(self, x: ArrayLike) -> Float[np.ndarray, "row *output"]:
        """The target at each row of `x`; for tasks learned from rewards, each action's expected reward."""
        return _predict_shared(self.model, self.z[None], x)[0]

    @torch.no_grad()
    def refine(self, x: ArrayLike, y: ArrayLike, actions: ArrayLike | None = None) -> Task:
        """A new task, with this embedding tuned on the examples. No weight is touched."""
        model = self.model
        matrix = torch.from_numpy(arrays.examples((x, y, actions), model.signature)).to(self.z.device)
        return Task(model, refine(model.network, self.z, arrays.as_rows(matrix, None, model.signature)))


class Tasks(Embedded, Sequence[Task]):
    """A sequence of tasks that are mapped and predicted in one pass."""

    def __len__(self) -> int:
        return len(self.z)

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray | list[int]) -> Tasks: ...
    def __getitem__(self, index: Any) -> Task | Tasks:
        z = self.z[index]
        return Task(self.model, z) if z.ndim == 1 else Tasks(self.model, z)

    @torch.no_grad()
    def predict(self, x: Any) -> Any:
        """Every task at one (rows, inputs) array, or each task at its own.

        A (tasks, rows, inputs) array gives an array. A list of arrays may be uneven, and gives a list.
        """
        listed = isinstance(x, list | tuple) and len(x) > 0 and np.ndim(x[0]) == 2
        if not listed and getattr(x, "ndim", 0) != 3:
            return _predict_shared(self.model, self.z, x)
        if len(x) != len(self):
            raise InputError(f"There are {len(self)} tasks, but inputs for {len(x)}.")
        matrices = [arrays.inputs(own, self.model.signature, f"Task {index}: ") for index, own in enumerate(x)]
        results: dict[int, np.ndarray] = {}
        for positions, padded, _ in arrays.chunks(matrices, self.z.device):
            outputs = _predict(self.model, self.z[positions], padded)
            results.update(zip(positions, outputs, strict=True))
        ordered = [results[position][: len(matrix)] for position, matrix in enumerate(matrices)]
        return ordered if listed else np.array(ordered)


class Mapping(Embedded):
    """A meta-mapping. Call it on a task, or on many, to get the transformed task with no data for it."""

    @overload
    def __call__(self, tasks: Task) -> Task: ...
    @overload
    def __call__(self, tasks: Iterable[Task]) -> Tasks: ...
    @torch.no_grad()
    def __call__(self, tasks: Task | Iterable[Task]) -> Task | Tasks:
        mapped = self.model.network.transform(self.z, stack(self.model, tasks))
        return Task(self.model, mapped[0]) if isinstance(tasks, Task) else Tasks(self.model, mapped)


KINDS = {kind.__name__: kind for kind in (Task, Tasks, Mapping)}


def stack(model: Model, tasks: Task | Iterable[Task]) -> Float[Tensor, "task latent"]:
    """The embeddings of tasks that must belong to `model`."""
    given = [tasks] if isinstance(tasks, Embedded | str) or not isinstance(tasks, Iterable) else list(tasks)
    if not given:
        raise InputError("No tasks were given.")
    for task in given:
        if not isinstance(task, Task | Tasks):
            raise InputError(f"Expected a task, as model.adapt gives; got {type(task).__name__}.")
        check_owner(model, task)
    return torch.cat([torch.atleast_2d(task.z) for task in given]).to(model.device)


def check_owner(model: Model, item: Embedded) -> None:
    if item.model is not model and item.model.fingerprint != model.fingerprint:
        raise InputError(
            f"This {type(item).__name__.lower()} comes from another model, and its embedding means nothing "
            "to this one. Infer it again with this model."
        )


def _predict_shared(model: Model, z: Float[Tensor, "task latent"], x: Any) -> Float[np.ndarray, "task row *output"]:
    shared = torch.from_numpy(arrays.inputs(x, model.signature).copy()).to(z.device).unsqueeze(0)
    tasks_at_once = max(1, 8 * arrays.CHUNK_ROWS // max(1, min(shared.shape[1], arrays.CHUNK_ROWS)))
    return np.concatenate([_predict(model, part, shared) for part in z.split(tasks_at_once)])


@torch.no_grad()
def _predict(
    model: Model, z: Float[Tensor, "task latent"], x: Float[Tensor, "#task row input"]
) -> Float[np.ndarray, "task row *output"]:
    outputs = torch.cat([model.network.predict(z, part) for part in x.split(arrays.CHUNK_ROWS, dim=1)], dim=1)
    return _finite(outputs).squeeze(-1).cpu().numpy()


def _finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise InputError("The result overflowed: the values given lie far outside those the model was trained on.")
    return values
