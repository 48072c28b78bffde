"""Draws HoMM's training batches from a domain's curriculum, and from nothing else."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Int

from homm.domains.base import Domain
from homm.episodes import (
    DescribedTasks,
    Episodes,
    Kind,
    MappingEpisodes,
    MetaBatch,
    Phrases,
    QuestionEpisodes,
    Rows,
)
from homm.language import Grammar
from homm.learners.homm.learner import Workload
from homm.learners.homm.settings import Settings
from homm.training.relations import derive, example_count, pad_pairs, split_pairs

Positions = Int[np.ndarray, " task"]
QUESTION_TASKS = 256


class Batches:
    """Fresh rows for a random mix of tasks, mappings and questions at every step."""

    steps_per_epoch = 1

    def __init__(self, domain: Domain, settings: Settings, seed: int) -> None:
        self.domain, self.settings, self.seed = domain, settings, seed
        curriculum = domain.curriculum()
        self.tasks = np.asarray(curriculum.tasks)
        self.names = list(curriculum.mappings)
        self.mappings = [np.asarray(pairs) for pairs in curriculum.mappings.values()]
        self.derived = derive(
            self.mappings if settings.derived else [],
            lambda pairs: domain.allows_derived(self.tasks[pairs[:, 0]], self.tasks[pairs[:, 1]]),
            np.random.default_rng(seed),
        )
        questions = curriculum.questions if settings.questions else {}
        self.questions = list(questions)
        self.answers = torch.from_numpy(np.array([ask(self.tasks) for ask in questions.values()], dtype=bool))
        self.descriptions = list(curriculum.descriptions) if settings.language else []
        self.grammar = Grammar(
            {"mapping": self.names, "question": self.questions, "task": self.descriptions} if settings.language else {}
        )
        # Only a recurrent L learns step by step.
        stepwise = self.grammar.phrases if settings.language_layers else {}
        self._phrases = {kind: self.grammar.encode(kind, texts) for kind, texts in stepwise.items() if texts}

    def __call__(self, step: int, rng: np.random.Generator) -> MetaBatch:
        settings = self.settings
        related = bool(self.mappings or self.questions)
        asked = len(self.questions) if step % settings.questions_every == 0 else 0
        return MetaBatch(
            basic=self.basic(rng),
            library=self.library(rng) if related and step % settings.refresh_every == 0 else None,
            mappings=self.mapping_episodes(rng) if self.mappings else None,
            questions=self.question_episodes(np.arange(asked), rng),
            described=self.described(rng.integers(len(self.tasks), size=settings.tasks_per_step), rng),
        )

    def workload(self) -> Workload:
        return Workload(len(self.tasks), sum(map(len, self.mappings)), self.steps_per_epoch)

    def everything(self, rng: np.random.Generator) -> MetaBatch:
        """Every task, with all the pairs of every named mapping and all the answers to every question."""
        positions = np.arange(len(self.tasks))
        pairs = pad_pairs(self.mappings) if self.mappings else None
        return MetaBatch(
            library=self.rows(positions, 4 * self.domain.examples, 8 * self.settings.input_sets, rng),
            mappings=None if pairs is None else MappingEpisodes(pairs, pairs, None),
            questions=QuestionEpisodes(torch.from_numpy(positions), self.answers, len(positions))
            if self.questions
            else None,
        )

    def rows(self, positions: Positions, count: int, groups: int, rng: np.random.Generator) -> Rows:
        """Rows of the given tasks, in groups that share inputs. Repeats fill up the last group."""
        groups = min(groups, len(positions))
        grouped = np.resize(positions, (groups, math.ceil(len(positions) / groups)))
        return self.domain.sample(self.tasks[grouped], count, rng)

    def basic(self, rng: np.random.Generator) -> Episodes:
        settings = self.settings
        positions = rng.integers(len(self.tasks), size=settings.tasks_per_step)
        few = rng.random() < settings.few_shot_share
        usual, most = self.domain.examples, settings.most_examples * self.domain.examples
        count = example_count(most, 1.0, rng) if few else int(usual * settings.most_examples ** rng.random())
        return Episodes(*(self.rows(positions, n, settings.input_sets, rng) for n in (count, settings.probes)))

    def library(self, rng: np.random.Generator) -> Rows:
        count = int(self.domain.examples * rng.uniform(0.5, 1) * self.settings.most_examples)
        return self.rows(np.arange(len(self.tasks)), count, self.settings.input_sets, rng)

    def mapping_episodes(self, rng: np.random.Generator) -> MappingEpisodes:
        settings = self.settings
        derived = min(settings.mappings_per_step // 2, len(self.derived))
        named = rng.permutation(len(self.mappings))[: settings.mappings_per_step - derived]
        chosen = [self.mappings[index] for index in named]
        chosen += [self.derived[index] for index in rng.permutation(len(self.derived))[:derived]]
        count = example_count(settings.example_pairs, settings.few_shot_share, rng)
        examples, probes = split_pairs(chosen, count, settings.probe_pairs, rng)
        rows = None
        if settings.behaviour_weight:
            rows = self.rows(probes.targets.flatten().numpy(), settings.probes, 1, rng)
            rows = replace(rows, y=rows.y[0].unflatten(0, probes.targets.shape))
        return MappingEpisodes(examples, probes, rows, self.phrases("mapping", named))

    def question_episodes(self, questions: Positions, rng: np.random.Generator) -> QuestionEpisodes | None:
        if not len(questions):
            return None
        tasks = torch.from_numpy(rng.permutation(len(self.tasks))[:QUESTION_TASKS])
        shown = example_count(len(tasks) * 3 // 4, self.settings.few_shot_share, rng)
        return QuestionEpisodes(tasks, self.answers[questions][:, tasks], shown, self.phrases("question", questions))

    def described(self, positions: Positions, rng: np.random.Generator) -> DescribedTasks | None:
        phrases = self.phrases("task", positions)
        if phrases is None:
            return None
        return DescribedTasks(phrases, self.rows(positions, self.settings.probes, 1, rng))

    def phrases(self, kind: Kind, positions: Positions) -> Phrases | None:
        return self._phrases[kind][positions] if kind in self._phrases else None
