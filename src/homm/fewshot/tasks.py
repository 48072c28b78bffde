"""Adapted few-shot tasks, alone and in batches."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from homm.errors import InputError
from homm.fewshot import inputs
from homm.files.intensity import Window
from homm.learners.fewshot import State
from homm.runs.folder import Location, new_file
from homm.runs.tensors import write_tensors

if TYPE_CHECKING:
    from homm.fewshot.model import FewShotModel


@dataclass(frozen=True, eq=False)
class FewShotTask:
    """One task. It never changes."""

    model: FewShotModel
    state: State = field(repr=False)
    names: list[Any] | None
    examples: int
    window: Window | None = None
    """For images, how the values of the examples became grey levels, and so how those of every query do."""

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        if self.names is None:
            raise InputError("This is a regression task, so it has no classes.")
        return np.array(self.names, dtype=None if len({type(name) for name in self.names}) == 1 else object)

    @property
    def embedding(self) -> Float[np.ndarray, "class embedding"]:
        """For the `homm` learner, each class's point in the latent space."""
        if "embedding" not in self.state:
            raise InputError(f"Only the homm learner embeds its tasks, and this is {self.model.plan.learner}.")
        return self.state["embedding"].cpu().numpy().copy()

    def predict(self, x: Any) -> np.ndarray:
        """Each input's label, or its target."""
        return FewShotTasks([self]).predict(x, each=False)[0]

    def predict_proba(self, x: Any) -> Float[np.ndarray, "row class"]:
        return FewShotTasks([self]).predict_proba(x, each=False)[0]

    def save(self, path: Location, overwrite: bool = False) -> None:
        """Write it to a file that `model.load_task` opens."""
        about = {"model": self.model.fingerprint, "classes": json.dumps(self.names), "examples": str(self.examples)}
        if self.window is not None:
            about["window"] = json.dumps(asdict(self.window))
        with new_file(path, overwrite) as staging:
            write_tensors(staging, self.state, **about)


class FewShotTasks(Sequence[FewShotTask]):
    """A sequence of tasks that are predicted together."""

    def __init__(self, tasks: list[FewShotTask]) -> None:
        self._tasks = tasks

    def __len__(self) -> int:
        return len(self._tasks)

    @overload
    def __getitem__(self, index: int) -> FewShotTask: ...
    @overload
    def __getitem__(self, index: slice) -> FewShotTasks: ...
    def __getitem__(self, index: Any) -> FewShotTask | FewShotTasks:
        return FewShotTasks(self._tasks[index]) if isinstance(index, slice) else self._tasks[index]

    def predict(self, x: Any, each: bool | None = None) -> Any:
        """Every task at the same inputs, or each at its own: a list or an array that holds a batch for each.

        `each` says which, and is otherwise told from how deeply `x` is nested. The result is an array, or a
        list if `x` was a list of batches.
        """
        model = self._tasks[0].model
        if model.plan.goal.classify:
            return self._predict(x, each, lambda task, logits: task.classes[logits.argmax(-1).numpy()])
        return self._predict(x, each, lambda task, values: values.squeeze(-1).numpy())

    def predict_proba(self, x: Any, each: bool | None = None) -> Any:
        """The same, with a probability for each of a task's `classes`."""
        self._tasks[0].classes  # noqa: B018 (refuses regression)
        return self._predict(x, each, lambda task, logits: logits.double().softmax(-1).numpy())

    def _predict(self, x: Any, each: bool | None, finish: Callable[[FewShotTask, Tensor], np.ndarray]) -> Any:
        tasks, model = self._tasks, self._tasks[0].model
        form = model.plan.form
        if each is None:
            each = inputs.is_nested(x, form)
        if not each:
            outputs = self._outputs_at(list(x) if form.images and isinstance(x, Iterator) else x)
        elif len(x) != len(tasks):
            raise InputError(f"There are {len(tasks)} tasks, but inputs for {len(x)}.")
        else:
            own = [
                torch.cat(list(inputs.pieces(one, model.network, task.window)))
                for one, task in zip(x, tasks, strict=True)
            ]
            outputs = self._outputs(_embedded(model, torch.cat(own)).split([len(one) for one in own]))
        results = [finish(task, own) for task, own in zip(tasks, outputs, strict=True)]
        uneven = len({(own.shape, own.dtype.kind) for own in results}) > 1
        return results if uneven or (each and isinstance(x, list | tuple)) else np.array(results)

    def _outputs_at(self, x: Any) -> list[Float[Tensor, "row output"]]:
        """Of every task at the same inputs, which are embedded once for each intensity window."""
        tasks, model = self._tasks, self._tasks[0].model
        outputs: dict[int, Tensor] = {}
        for chunk in alike([task.window for task in tasks], lambda _: len(tasks)):
            group, pieces = (
                FewShotTasks([tasks[i] for i in chunk]),
                inputs.pieces(x, model.network, tasks[chunk[0]].window),
            )
            parts = [group._outputs([_embedded(model, piece)] * len(chunk)) for piece in pieces]
            outputs.update(zip(chunk, map(torch.cat, zip(*parts, strict=True)), strict=True))
        return [outputs[i] for i in range(len(tasks))]

    @torch.no_grad()
    def _outputs(self, features: Sequence[Tensor]) -> list[Float[Tensor, "row output"]]:
        tasks, model = self._tasks, self._tasks[0].model
        outputs: dict[int, Tensor] = {}
        widths = [len(task.names) if task.names else model.plan.goal.size for task in tasks]
        budgets = [model.learner.rows_at_once(task.examples) for task in tasks]
        sizes = [(len(own), task.examples, width) for own, task, width in zip(features, tasks, widths, strict=True)]
        for chunk in alike(sizes, lambda i: budgets[i] // max(len(features[i]), 1)):
            first = chunk[0]
            answers = torch.empty(len(chunk), 0, widths[first], device=model.device)
            if len(features[first]):
                state = {name: torch.stack([tasks[i].state[name] for i in chunk]) for name in tasks[first].state}
                queries = torch.stack([features[i] for i in chunk]).split(budgets[first], dim=1)
                answers = torch.cat([model.learner.answer(state, part)[..., : widths[first]] for part in queries], 1)
            if not answers.isfinite().all():
                raise InputError("The result overflowed: the values given lie far outside those the model knows.")
            answers = answers if model.plan.goal.classify else model.network.scaling.targets.undo(answers)
            outputs.update(zip(chunk, answers.cpu().unbind(), strict=True))
        return [outputs[i] for i in range(len(tasks))]


def _embedded(model: FewShotModel, x: Tensor) -> Tensor:
    return model.embed(x) if len(x) else x


def alike(sizes: Sequence[Hashable], at_once: Callable[[int], int]) -> Iterable[list[int]]:
    """Positions in chunks of one size, each no longer than `at_once` says for its first."""
    groups = defaultdict(list)
    for position, size in enumerate(sizes):
        groups[size].append(position)
    for group in groups.values():
        step = max(1, at_once(group[0]))
        yield from (group[start : start + step] for start in range(0, len(group), step))
