"""Episodes for a training loop of the user's own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Shaped
from torch import Tensor
from torch.utils.data import Dataset

from homm.data.dataset import TaskDataset
from homm.data.episodes import Episodes, Rows
from homm.data.labelled import Labelled
from homm.data.sampling import check_sizes, draw
from homm.data.sources import split
from homm.domains.base import Domain
from homm.domains.simulator import Simulator
from homm.errors import InputError, suggestion
from homm.settings import Natural, checked


class Episode(NamedTuple):
    """One task's support set and queries, which share no row. A `DataLoader` puts a task axis in front.

    Targets are (row, output) numbers or (row,) labels from 0. A mask is False in rows that are only padding.
    """

    support_x: Shaped[Tensor, "*task row ..."]
    support_y: Shaped[Tensor, "*task row *output"]
    query_x: Shaped[Tensor, "*task query ..."]
    query_y: Shaped[Tensor, "*task query *output"]
    support_mask: Bool[Tensor, "*task row"]
    query_mask: Bool[Tensor, "*task query"]


class EpisodeSampler(Dataset[Any]):
    """A map-style data set of random episodes. Each depends on the seed and its index alone, whatever the workers.

    Args:
        data: A `TaskDataset`, a `Domain`, or what `homm.images` or `homm.classes` gives.
        shots: How many examples an episode has; with `ways`, of each class.
        queries: The same for its queries.
        ways: For `homm.images` and `homm.classes`, how many classes an episode has.
        length: How many items there are.
        tasks: If given, an item is a batch of so many episodes, drawn at once: use `DataLoader(batch_size=None)`.
        mapping: If given, an item is the (source, target) episodes of a random pair of the mapping with this name.
        seed: Decides every episode.
    """

    def __init__(
        self,
        data: TaskDataset | Domain | Labelled,
        shots: int,
        queries: int,
        ways: int | None = None,
        *,
        length: int = 10_000,
        tasks: int | None = None,
        mapping: str | None = None,
        seed: int = 0,
    ) -> None:
        self.data = Simulator(data) if isinstance(data, Domain) else data
        if not isinstance(self.data, Simulator | TaskDataset | Labelled) or self.data.signature.actions:
            raise InputError("Episodes come from a TaskDataset, a supervised Domain, homm.images or homm.classes.")
        if isinstance(self.data, Labelled) == (ways is None):
            raise InputError("ways= is needed for homm.images and homm.classes, and is for them alone.")
        sizes = {"shots": shots, "queries": queries, "ways": ways or 1, "length": length, "tasks": tasks or 1}
        self.shots, self.queries, self.ways, self.length, self.tasks = (checked(*size, int) for size in sizes.items())
        self.batched, self.seed = tasks is not None, checked("seed", seed, Natural)
        if isinstance(self.data, Labelled):
            check_sizes(self.data, self.ways, self.shots + self.queries)
        mappings = {} if isinstance(self.data, Labelled) else self.data.pairs
        if mapping is not None and mapping not in mappings:
            raise InputError(f"The data has no mapping {mapping!r}.{suggestion(mapping, mappings)}")
        self.pairs = None if mapping is None else mappings[mapping]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Episode | tuple[Episode, ...]:
        data, rng = self.data, np.random.default_rng([self.seed, range(self.length)[index], 7])
        if isinstance(data, Labelled):
            episodes = draw(data, self.tasks, self.ways, self.shots, self.queries, rng)
            return self._episode(*(Rows(data.x[rows.x], rows.y) for rows in (episodes.examples, episodes.queries)))
        if self.pairs is None:
            return self._of_tasks(rng.integers(len(data), size=self.tasks), rng)
        return tuple(self._of_tasks(side, rng) for side in rng.choice(self.pairs, self.tasks).T)

    def _of_tasks(self, positions: np.ndarray, rng: np.random.Generator) -> Episode:
        assert not isinstance(self.data, Labelled)
        rows = self.data.rows(positions[:, None], self.shots + self.queries, rng)
        episodes: Episodes = split(rows, self.shots, self.queries)[:, 0]
        return self._episode(episodes.examples, episodes.queries)

    def _episode(self, support: Rows, queries: Rows) -> Episode:
        masks = [
            torch.ones(rows.y.shape[:2], dtype=torch.bool) if rows.mask is None else rows.mask
            for rows in (support, queries)
        ]
        y = [rows.y.float() for rows in (support, queries)]
        if isinstance(self.data, Labelled) or self.data.signature.classes:
            shown = (support.y * masks[0].unsqueeze(-1)).sum(1, keepdim=True) > 0
            masks[1] = masks[1] & (queries.y * shown).any(-1)  # a class with no example cannot be asked for
            y = [one_hot.argmax(-1) for one_hot in y]
        exact = self.data.signature.kind == "ids" or self.data.whole_inputs
        x = [rows.x.long() if exact else rows.x.float() for rows in (support, queries)]
        episode = Episode(x[0], y[0], x[1], y[1], *masks)
        return episode if self.batched else Episode(*(part[0] for part in episode))
