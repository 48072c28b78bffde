"""A trained HoMM, as its users see it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from torch import Tensor

from homm.api import arrays
from homm.api.store import Store, read_embedded
from homm.api.tasks import Mapping, Task, Tasks, stack
from homm.episodes import Kind, Signature
from homm.errors import InputError, RunError
from homm.language import Grammar
from homm.learners.homm.network import Network
from homm.learners.homm.settings import Settings
from homm.runs.folder import Location
from homm.runs.saved import Record
from homm.runs.tensors import digest

Question = str | Iterable[tuple[Task, bool]]


@dataclass(frozen=True)
class Blueprint:
    """Everything but the weights: enough to build the network again."""

    domain: str
    preset: str
    seed: int
    signature: Signature
    settings: Settings
    phrases: dict[Kind, list[str]]
    own_modules: bool
    """Whether the domain supplied an encoder or a decoder, and so must be passed to `homm.load`."""


class Model:
    """Infers tasks and mappings. Get one from `homm.train` or `homm.load`; using it never changes it."""

    def __init__(self, network: Network, blueprint: Blueprint, record: Record) -> None:
        self.network = network.eval()
        self.blueprint = blueprint
        self.signature = blueprint.signature
        self.record, self.curves = record, record.curves
        self.grammar = Grammar(blueprint.phrases)
        self.device = network.log_confidence.device
        self.store = Store(self)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the weights, which ties saved tasks to the model that can read them."""
        return digest(self.network.state_dict())

    def adapt(self, x: ArrayLike, y: ArrayLike, actions: ArrayLike | None = None) -> Task:
        """The task that these examples show. With `actions`, `y` is the reward that each one earned."""
        return self._adapt([arrays.examples((x, y, actions), self.signature)])[0]

    def adapt_many(self, data: Iterable[tuple[ArrayLike, ...]]) -> Tasks:
        """A task for each (x, y) or (x, y, actions), in one batched pass. Their sizes may differ."""
        matrices = [arrays.examples(one, self.signature, f"Task {index}: ") for index, one in enumerate(data)]
        if not matrices:
            raise InputError("adapt_many was given no tasks.")
        return self._adapt(matrices)

    @torch.no_grad()
    def mapping(self, cue: str | Iterable[tuple[Task, Task] | tuple[Tasks, Tasks]]) -> Mapping:
        """The meta-mapping that a phrase names, or that (source, target) pairs of tasks show."""
        if isinstance(cue, str):
            return Mapping(self, self._read("mapping", cue))
        sources, targets = _columns(cue, "(source task, target task)")
        sides = stack(self, sources), stack(self, targets)
        if len(sides[0]) != len(sides[1]):
            raise InputError(f"There are {len(sides[0])} source tasks, but {len(sides[1])} targets.")
        return Mapping(self, self.network.infer_mapping(*sides))

    @torch.no_grad()
    def task(self, description: str) -> Task:
        """The basic task that a phrase describes, in a domain that has descriptions."""
        return Task(self, self._read("task", description))

    @overload
    def classify(self, tasks: Task, question: Question) -> bool: ...
    @overload
    def classify(self, tasks: Iterable[Task], question: Question) -> Bool[np.ndarray, " task"]: ...
    def classify(self, tasks: Task | Iterable[Task], question: Question) -> Any:
        """Answer a yes-or-no question, given as a phrase or as (task, answer) pairs, about one task or many."""
        return self.classify_proba(tasks, question) > 0.5

    @torch.no_grad()
    def classify_proba(self, tasks: Task | Iterable[Task], question: Question) -> Any:
        """The probability of yes."""
        if isinstance(question, str):
            z = self._read("question", question)
        else:
            shown, answers = _columns(question, "(task, True or False)")
            if wrong := [answer for answer in answers if np.ndim(answer) or answer not in (0, 1)]:
                raise InputError(f"An answer must be True or False; got {wrong[0]!r}.")
            truth = torch.tensor([bool(answer) for answer in answers], device=self.device)
            z = self.network.infer_question(stack(self, shown), truth)
        chances = self.network.answer(z, stack(self, tasks)).sigmoid().cpu().numpy()
        return float(chances[0]) if isinstance(tasks, Task) else chances

    def load_task(self, path: Location) -> Any:
        """Open a task, a batch of tasks or a mapping that was saved from this model."""
        items = read_embedded(self, Path(path).expanduser())
        if list(items) != [""]:
            raise RunError(f"{path} is a store. homm.load opens it with its run, as model.store.")
        return items[""]

    def save(self, out: Location, overwrite: bool = False) -> None:
        """Write a run folder. Saving to this model's own folder updates only the store."""
        from homm.api.saving import save

        save(self, out, overwrite)

    def write(self, folder: Path, **more: Any) -> None:
        from homm.api.saving import write_model

        write_model(self, folder, **more)

    @torch.no_grad()
    def _adapt(self, matrices: list[arrays.Matrix]) -> Tasks:
        z = torch.empty(len(matrices), self.blueprint.settings.latent, device=self.device)
        for positions, padded, mask in arrays.chunks(matrices, self.device):
            z[positions] = self.network.infer_task(arrays.as_rows(padded, mask, self.signature))
        return Tasks(self, z)

    def _read(self, kind: Kind, phrase: str) -> Float[Tensor, " latent"]:
        phrases = self.grammar.encode(kind, [phrase]).to(self.device)
        assert self.network.language_encoder is not None
        return self.network.language_encoder(phrases)[0]

    def __repr__(self) -> str:
        return f"<homm.Model {self.fingerprint[:8]}: {self.blueprint.preset} preset on {self.blueprint.domain}>"


def _columns(pairs: Any, form: str) -> tuple[list[Any], list[Any]]:
    rows = list(pairs) if isinstance(pairs, Iterable) else [pairs]
    if not rows:
        raise InputError(f"There are no examples; give at least one {form} pair.")
    for index, row in enumerate(rows):
        if not isinstance(row, tuple | list) or len(row) != 2:
            raise InputError(f"Expected a phrase or a list of {form} pairs; item {index} is {type(row).__name__}.")
    return [row[0] for row in rows], [row[1] for row in rows]
