"""The paper's way of drawing batches: epochs over a fixed data set that is renewed now and then."""

from __future__ import annotations

import math

import numpy as np
import torch

from homm.data.episodes import Episodes, MappingEpisodes, MetaBatch, QuestionEpisodes, Rows
from homm.data.language import Grammar
from homm.data.pairs import pad_pairs
from homm.data.sources import TaskSource
from homm.learners.homm.settings import HommSettings
from homm.training.batches import QUESTION_TASKS, Batches, Positions

ROWS = 1024
EPOCHS_PER_RENEWAL = 50


class EpochBatches(Batches):
    """Each epoch visits every basic task, mapping and question once, in batches and in random order.

    With `tasks_per_step=1` and `mappings_per_step=1` it steps one task at a time, as the authors do.
    """

    def __init__(self, source: TaskSource, settings: HommSettings, grammar: Grammar, seed: int) -> None:
        super().__init__(source, settings, grammar, seed)
        # For each kind of work, how many there are and how many one step takes.
        self._kinds = {
            "basic": (len(self.source), settings.tasks_per_step),
            "mapping": (len(self.mappings), settings.mappings_per_step),
            "question": (len(self.questions), settings.mappings_per_step),
        }
        self.steps_per_epoch = sum(math.ceil(count / size) for count, size in self._kinds.values())
        self._renewal, self._data = -1, Rows(torch.empty(0), torch.empty(0))

    def __call__(self, step: int, rng: np.random.Generator) -> MetaBatch:
        epoch, place = divmod(step, self.steps_per_epoch)
        data = self._data_set(epoch // EPOCHS_PER_RENEWAL)
        related = data if place == 0 and (self.mappings or self.questions) else None
        kind, positions = self._plan(epoch)[place]
        if kind == "basic":
            episodes = self._split(data, positions, rng)
            return MetaBatch(basic=episodes, tasks=related, described=self.described(positions, rng))
        # As in the authors' code, a meta task is scored on the very examples that it is inferred from.
        if kind == "question":
            tasks = torch.from_numpy(rng.permutation(len(self.source))[:QUESTION_TASKS]).repeat(2)
            answers, phrases = self.answers[positions][:, tasks], self.phrases("question", positions)
            return MetaBatch(tasks=related, questions=QuestionEpisodes(tasks, answers, len(tasks) // 2, phrases))
        pairs = pad_pairs([rng.permutation(self.mappings[index])[:ROWS] for index in positions])
        return MetaBatch(
            tasks=related, mappings=MappingEpisodes(pairs, pairs, None, self.phrases("mapping", positions))
        )

    def _plan(self, epoch: int) -> list[tuple[str, Positions]]:
        rng = np.random.default_rng([self.seed, epoch, 1])
        plan = [
            (kind, part)
            for kind, (count, size) in self._kinds.items()
            if count
            for part in np.split(rng.permutation(count), range(size, count, size))
        ]
        return [plan[index] for index in rng.permutation(len(plan))]

    def _data_set(self, renewal: int) -> Rows:
        if renewal != self._renewal:
            rng = np.random.default_rng([self.seed, renewal, 2])
            count = max(ROWS, self.source.examples + 1)
            self._renewal, self._data = (
                renewal,
                self.rows(np.arange(len(self.source)), count, len(self.source), rng),
            )
        return self._data

    def _split(self, data: Rows, positions: Positions, rng: np.random.Generator) -> Episodes:
        shown = self.source.examples
        if not self.source.simulated:
            return self.source.episodes(positions[:, None], shown, ROWS, rng)
        order = torch.from_numpy(rng.permutation(data.x.shape[2]))
        return Episodes(data[positions][:, :, order[:shown]], data[positions][:, :, order[shown:]])
