"""Batches of tasks as tensors.

Leading axes index tasks, and broadcast: tasks that are shown the same inputs hold one copy of them
(an axis of size 1), so that whatever depends on the inputs alone is computed once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

Kind = Literal["mapping", "question", "task"]
"""What a phrase can name."""


@dataclass(frozen=True)
class Tensors:
    """A record of tensors, or of such records, that is moved and indexed as one."""

    def each(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed: dict[str, Any] = {}
        for field in fields(self):
            part = getattr(self, field.name)
            if isinstance(part, Tensor | Tensors):
                changed[field.name] = change(part) if isinstance(part, Tensor) else part.each(change)
        return replace(self, **changed)

    def to(self, device: torch.device) -> Self:
        return self.each(lambda tensor: tensor.to(device))

    def __getitem__(self, index: Any) -> Self:
        return self.each(lambda tensor: tensor[index])

    def __len__(self) -> int:
        """The size of the first field's first axis."""
        return len(getattr(self, fields(self)[0].name))


@dataclass(frozen=True)
class Rows(Tensors):
    """Input-target pairs of some tasks. With `actions`, `y` is the reward of the action that was taken.

    For classes, `y` is one-hot. `mask` is False in the rows that are only padding.
    """

    x: Shaped[Tensor, "*#task row ..."]
    y: Float[Tensor, "*task row target"]
    mask: Bool[Tensor, "*#task row"] | None = None
    actions: Int[Tensor, "*#task row"] | None = None


@dataclass(frozen=True)
class Episodes(Tensors):
    """The examples that a learner adapts to (the support set), and the queries that it is then scored on."""

    examples: Rows
    queries: Rows


@dataclass(frozen=True)
class PooledEpisodes(Tensors):
    """Episodes whose `x` are positions in a pool of inputs, so that each input is embedded once for all.

    In classification `y` is one-hot; otherwise nothing tells it from regression.
    """

    episodes: Episodes
    pool: Float[Tensor, "input ..."]


@dataclass(frozen=True)
class Phrases(Tensors):
    """Phrases, padded at the front with id 0. A slot is a word in its place in one form of phrase."""

    kind: Kind
    words: Int[Tensor, "phrase token"]
    slots: Int[Tensor, "phrase token"]
    values: Float[Tensor, "phrase token"]


@dataclass(frozen=True)
class Pairs(Tensors):
    """The (source, target) tasks of some mappings, as positions among the batch's `tasks`."""

    sources: Int[Tensor, "mapping pair"]
    targets: Int[Tensor, "mapping pair"]
    mask: Bool[Tensor, "mapping pair"]


@dataclass(frozen=True)
class MappingEpisodes(Tensors):
    """Episodes of meta-mappings. `phrases` name the first few of them."""

    examples: Pairs
    queries: Pairs
    target_rows: Rows | None
    """Rows of each query pair's target task, on which the mapped embedding is made to perform."""
    phrases: Phrases | None = None


@dataclass(frozen=True)
class QuestionEpisodes(Tensors):
    """Yes-or-no questions about the batch's `tasks`. The first `examples` tasks are shown with their answers."""

    tasks: Int[Tensor, " task"]
    answers: Bool[Tensor, "question task"]
    examples: int
    phrases: Phrases | None = None


@dataclass(frozen=True)
class DescribedTasks(Tensors):
    """Basic tasks that are cued by a description in place of examples."""

    phrases: Phrases
    queries: Rows


@dataclass(frozen=True)
class MetaBatch(Tensors):
    """One step's work for HoMM. Any part may be absent.

    `tasks` holds examples of the tasks that mappings and questions point at, its task axes read in
    row-major order. A batch without them points at the last that were given, whose embeddings are cached.
    """

    basic: Episodes | None = None
    tasks: Rows | None = None
    mappings: MappingEpisodes | None = None
    questions: QuestionEpisodes | None = None
    described: DescribedTasks | None = None


@dataclass(frozen=True)
class Bandits(Tensors):
    """Bernoulli bandits, with all the chance that playing them takes: uniform numbers, drawn beforehand."""

    means: Float[Tensor, "bandit arm"]
    luck: Float[Tensor, "bandit pull"]
    """A pull wins if this is below its arm's mean."""
    dice: Float[Tensor, "bandit pull"]
    """For a policy that chooses at random."""

    def rewards(self, arms: Int[Tensor, "bandit pull"]) -> Float[Tensor, "bandit pull"]:
        return (self.luck < self.means.gather(1, arms)).float()


@dataclass(frozen=True)
class Problems(Tensors, ABC):
    """Functions to minimise."""

    start: Float[Tensor, "problem weight"]

    @abstractmethod
    def loss(self, weights: Float[Tensor, "problem weight"], step: int | None = None) -> Float[Tensor, " problem"]:
        """On that step's minibatch, or without one on all the data."""


def masked_mean(values: Float[Tensor, "*task row"], mask: Bool[Tensor, "*#task row"] | None) -> Float[Tensor, "*task"]:
    """The mean over each task's real rows; 0 for a task that has none."""
    if mask is None:
        return values.mean(-1)
    return (values * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def observed(outputs: Float[Tensor, "*task row output"], rows: Rows) -> Float[Tensor, "*task row target"]:
    """The outputs that `rows.y` is about: all of them, or the one whose action was taken."""
    if rows.actions is None:
        return outputs
    return outputs.gather(-1, rows.actions.expand(outputs.shape[:-1]).unsqueeze(-1))
