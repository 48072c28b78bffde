"""A benchmark of N-way K-shot classification: train on some classes, and score episodes of others."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from homm.data.digests import digest
from homm.data.labelled import Labelled
from homm.data.sampling import draw
from homm.errors import InputError
from homm.experiments.benchmark import Benchmark
from homm.experiments.runner import Outcome
from homm.models.api import open_start
from homm.models.preparing import prepare
from homm.models.scoring import accuracies, embed_used, guesses
from homm.models.spec import is_pretrained
from homm.report.episodes import episodes_section
from homm.runs.folder import read_settings


@dataclass(frozen=True)
class Classification(Benchmark):
    measure = "Accuracy in per cent"
    shapes: ClassVar[tuple[tuple[int, int], ...]] = ((5, 1), (5, 5))
    """(ways, shots)"""
    queries: ClassVar[int] = 15
    learner: str = "protonet"
    data: str | None = None
    backbone: str | None = None
    start: str | None = None

    @abstractmethod
    def splits(self) -> tuple[Labelled, Labelled]:
        """The classes to train on, and those to score."""

    @property
    def within_groups(self) -> bool:
        return False

    @property
    def pretrained(self) -> bool:
        return is_pretrained(self.backbone)

    def label(self) -> str:
        return super().label() + (f", {self.backbone}" if self.backbone not in (None, "conv4") else "")

    @cached_property
    def decoded(self) -> tuple[Labelled, Labelled]:
        return self.splits()

    def job(self, seeds: Sequence[int]) -> dict[str, Any]:
        start = self.start and read_settings(Path(self.start).expanduser()).get("fingerprint")
        return super().job(seeds) | {"data": [split.digest for split in self.decoded], "start": start}

    def run(self, seed: int) -> Outcome:
        train, test = self.decoded
        if shared := sorted(set(train.names) & set(test.names)):
            raise InputError(f"Class {shared[0]!r} is both trained on and scored. The splits must share no class.")
        queries = max(1, min(self.queries, int(test.counts.min()) - max(shots for _, shots in self.shapes)))
        episodes = {
            shape: draw(test, self.episodes, *shape, queries, self.test_rng(*shape), self.within_groups)
            for shape in self.shapes
            if shape[0] <= len(test.names) or shape == self.shapes[0]
        }
        start = open_start(self.start, None, self.backbone)
        training = prepare(train, self.learner, seed, self.overrides, "default", self.backbone, start)
        if training.before.data != train.digest:
            raise InputError(f"{self.start} was trained on other classes, which may include those that are scored.")
        model = training.run(self.progress)

        most = model.learner.most_ways or len(test.names)
        if most < self.shapes[0][0]:
            raise InputError(f"The model tells {most} classes apart, and the episodes have {self.shapes[0][0]}.")
        episodes = {shape: drawn for shape, drawn in episodes.items() if shape[0] <= most}
        features = embed_used(model, test.x, *episodes.values())
        guessed = {shape: guesses(model.learner, features, drawn) for shape, drawn in episodes.items()}
        scores = {f"{n}-way {k}-shot": accuracies(labels, episodes[n, k]) for (n, k), labels in guessed.items()}
        first = episodes[self.shapes[0]]
        x, y = test.x[first.examples.x[0]], first.examples.y[0].argmax(-1).numpy()
        query_images = test.x[first.queries.x[0, ::queries]]
        results = self.scored(
            {self.label(): scores}, model.record.seconds, lambda: model.adapt(x, y).predict(query_images)
        )
        protocol = self.protocol(
            # The first channel alone, since a pretrained backbone is given grey images three times over.
            images=digest({"train": train.x[:, 0], "test": test.x[:, 0]})[:16],
            within_groups=self.within_groups,
            transductive=bool(self.overrides.get("transductive")),
        )
        return Outcome(results, model, protocol, [episodes_section(test, first, guessed[self.shapes[0]])])
