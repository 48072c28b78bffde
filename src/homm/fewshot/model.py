"""A trained few-shot learner, as its users see it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from homm.episodes import Rows
from homm.errors import InputError, RunError
from homm.fewshot import inputs
from homm.fewshot.network import FewShotNetwork
from homm.fewshot.tasks import FewShotTask, FewShotTasks, alike
from homm.files.intensity import Window
from homm.learners.fewshot import balanced
from homm.runs.folder import Location, new_run
from homm.runs.saved import Record, read_own, write_training_report
from homm.runs.tensors import digest

CHUNK_NUMBERS = 2**17  # of inputs, embedded at once


class FewShotModel:
    """Adapts to tasks. Get one from `homm.train` or `homm.load`; using it never changes it."""

    def __init__(self, network: FewShotNetwork, record: Record) -> None:
        self.network, self.record = network.eval(), record
        self.plan, self.learner = network.plan, network.learner
        self.device = network.scaling.targets.mean.device

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the weights and the preprocessing, which ties saved tasks to their model."""
        plan = self.plan
        recorded = (plan.backbone_digest, json.dumps(astuple(plan.window)) if plan.window else None)
        name = " ".join([f"{plan.learner} {plan.revision}", *filter(None, recorded)]).encode()
        return digest({**self.network.state_dict(), "": torch.tensor(list(name))})

    def adapt(self, x: Any, y: Any = None, *, encoding: str | None = None) -> FewShotTask:
        """The task that these examples show. For images, `x` alone may be a folder or a zip of classes.

        `encoding` is that of the names in a zip, for when it is guessed wrongly.
        """
        return self._adapt([inputs.examples(x, y, self.network, encoding)])[0]

    def adapt_many(self, data: Iterable[tuple[Any, Any]]) -> FewShotTasks:
        """A task for each (x, y). Their sizes may differ; tasks of one size are adapted together."""
        checked = []
        for index, pair in enumerate(data):
            try:
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise InputError(f"expected (x, y); got {type(pair).__name__}.")
                checked.append(inputs.examples(pair[0], pair[1], self.network))
            except InputError as error:
                raise InputError(f"Task {index}: {error}") from None
        if not checked:
            raise InputError("adapt_many was given no tasks.")
        return FewShotTasks(self._adapt(checked))

    def load_task(self, path: Location) -> FewShotTask:
        """Open a task that was saved from this model."""
        state, metadata = read_own(Path(path).expanduser(), self.fingerprint)
        try:
            classes, examples = json.loads(metadata["classes"]), int(metadata["examples"])
            window = Window.from_saved(json.loads(metadata.get("window", "null")))
        except (KeyError, TypeError, ValueError):
            raise RunError(f"{path} is damaged.") from None
        return FewShotTask(
            self, {name: part.to(self.device) for name, part in state.items()}, classes, examples, window
        )

    def save(self, out: Location, overwrite: bool = False) -> None:
        """Write a run folder."""
        with new_run(out, overwrite) as folder:
            self.write_run(folder)

    def write_run(self, folder: Path) -> None:
        self.write(folder)
        write_training_report(folder, self.plan.learner, self.record.curves, f"Seed {self.plan.seed}.")

    def write(self, folder: Path, **more: Any) -> None:
        from homm.fewshot.saving import write_model

        write_model(self, folder, **more)

    @torch.no_grad()
    def embed(self, x: Tensor, frozen: bool = False) -> Float[Tensor, "input ..."]:
        """`frozen` says that a pretrained backbone has already been applied."""
        network = self.network
        x = x if frozen else network.frozen_features(x, self.device)
        parts = x.split(max(1, CHUNK_NUMBERS // x[0].numel()))
        return torch.cat([self.learner.embed(network.scaling(part.to(self.device))) for part in parts])

    @torch.no_grad()
    def _adapt(self, data: list[inputs.Examples]) -> list[FewShotTask]:
        xs, ys, classes, windows = zip(*data, strict=True)
        most, ways = self.learner.most_ways, max(y.shape[1] for y in ys)
        if self.plan.goal.classify and most is not None and ways > most:
            raise InputError(
                f"This {self.plan.learner} model tells at most {most} classes apart, and the examples have {ways}. "
                f"Train it with ways={ways}, or use a learner that takes any number, such as protonet."
            )
        features, tasks = self.embed(torch.cat(xs)).split([len(x) for x in xs]), {}
        for chunk in alike([y.shape for y in ys], lambda i: self.learner.rows_at_once(len(ys[i])) // len(ys[i])):
            y = torch.stack([ys[i] for i in chunk]).to(self.device)
            y = y if self.plan.goal.classify else self.network.scaling.targets(y)
            rows = Rows(torch.stack([features[i] for i in chunk]), y)
            state = self.learner.adapt(_in_turns(rows) if self.learner.ordered and self.plan.goal.classify else rows)
            for i, *parts in zip(chunk, *(part.detach().unbind() for part in state.values()), strict=True):
                tasks[i] = FewShotTask(self, dict(zip(state, parts, strict=True)), classes[i], len(ys[i]), windows[i])
        return [tasks[i] for i in range(len(data))]

    def __repr__(self) -> str:
        return f"<homm.FewShotModel {self.fingerprint[:8]}: {self.plan.learner} on the {self.plan.backbone} backbone>"


def _in_turns(rows: Rows) -> Rows:
    """The classes take turns. Users list theirs one after another, which a reader of sequences never met."""
    order = (rows.y.cumsum(1) * balanced(rows.y)).sum(-1).argsort(dim=1, stable=True)
    return rows.each(lambda part: part.take_along_dim(order.unsqueeze(-1), dim=1))
