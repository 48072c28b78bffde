"""Each step's episodes for a few-shot learner, from labelled inputs or from a domain's tasks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from homm.domains.base import Domain, TaskArray
from homm.domains.classes import Labelled
from homm.episodes import Episodes, PooledEpisodes, Rows
from homm.learners.fewshot import Recipe
from homm.training.jitter import jitter
from homm.training.sampling import as_episodes, distinct, members

WIDE_INPUTS = 3  # of each class, in the backbone's stage
INPUT_SETS = 8


@dataclass(frozen=True)
class ClassPools:
    """A few inputs of many classes, and many episodes among them."""

    data: Labelled
    settings: Recipe
    scale: Callable[[Tensor], Tensor]

    def __call__(self, step: int, rng: np.random.Generator) -> PooledEpisodes:
        settings, data = self.settings, self.data
        if step < settings.backbone_steps:
            # One episode of every class in the pool, with the inputs taking turns as examples.
            shots = settings.backbone_shots
            each = min(max(WIDE_INPUTS, shots + 1), int(data.counts.min()))
            size = min(settings.backbone_ways, len(data.counts))
            turns = (np.arange(each)[:, None, None] + np.arange(each)) % each
            positions = each * np.arange(size)[:, None] + turns
        else:
            shots = 1 if rng.random() < 0.5 else int(rng.integers(1, settings.shots + 1))
            each, tasks = shots + settings.queries, settings.tasks_per_step
            size = min(max(settings.ways, settings.inputs_per_step // each), len(data.counts))
            chosen = distinct(np.full(tasks, size), settings.ways, rng)
            positions = each * chosen[..., None] + distinct(np.full(chosen.shape, each), each, rng)
        pool = self.scale(data.x[members(data, self._classes(size, rng), each, rng).ravel()])
        if data.x.dtype == torch.uint8 and settings.jitter:
            pool = jitter(pool, settings.jitter, rng)
        return PooledEpisodes(as_episodes(positions, shots, rng), pool)

    def _classes(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Classes come a group at a time, since those of one group are the hardest to tell apart."""
        groups = self.data.groups
        kinds = groups.max() + 1
        return np.argsort(rng.random(kinds)[groups] + rng.random(len(groups)) * 2 / kinds)[:count]


@dataclass(frozen=True)
class DomainPools:
    """Fresh rows of random trained tasks, in groups that share their inputs."""

    domain: Domain
    tasks: TaskArray
    settings: Recipe
    scale: Callable[[Tensor], Tensor]
    scale_targets: Callable[[Tensor], Tensor]

    def __call__(self, step: int, rng: np.random.Generator) -> PooledEpisodes:
        settings = self.settings
        shots = settings.shots if rng.random() < 0.5 else int(rng.integers(1, 2 * settings.shots + 1))
        groups = min(INPUT_SETS, settings.tasks_per_step)
        chosen = rng.integers(len(self.tasks), size=(groups, math.ceil(settings.tasks_per_step / groups)))
        rows = self.domain.sample(self.tasks[chosen], shots + settings.queries, rng)
        pool = self.scale(rows.x.flatten(0, 2))
        positions = torch.arange(len(pool)).view(groups, -1).repeat_interleave(chosen.shape[1], 0)
        both = Rows(positions, self.scale_targets(rows.y).flatten(0, 1))
        return PooledEpisodes(Episodes(both[:, :shots], both[:, shots:]), pool)
