"""Regression of sine waves from five examples (Finn, Abbeel & Levine 2017)."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass

import numpy as np

from homm.domains.sinusoids import Sinusoids
from homm.experiments.benchmark import Benchmark
from homm.experiments.runner import Outcome
from homm.models.model import Model
from homm.models.preparing import prepare
from homm.report.page import Section
from homm.report.plots import panels, png

QUERIES, CELL = 100, "5 examples"
INNER_STEPS = {"after 1 step": 1, "after 5 steps": 5, "after 10 steps": 10}


@dataclass(frozen=True)
class Sinusoid(Benchmark):
    title = "Sinusoids"
    measure = "Mean squared error"

    def published(self) -> Mapping[str, float]:
        return {CELL: 0.35, **dict(zip(INNER_STEPS, (0.67, 0.38, 0.35), strict=True))} if self.learner == "maml" else {}

    def run(self, seed: int) -> Outcome:
        domain, rng = Sinusoids(seed), self.test_rng()
        model = prepare(domain, self.learner, seed, self.overrides, self.preset).run(self.progress)
        x = rng.uniform(-5, 5, (self.episodes, domain.examples + QUERIES))
        y = domain.wave(domain.draw(self.episodes, rng), x)
        (example_x, query_x), (example_y, query_y) = (np.split(rows, [domain.examples], axis=1) for rows in (x, y))

        def errors(model: Model) -> np.ndarray:
            predictions = model.adapt_many(zip(example_x, example_y, strict=True)).predict(query_x[..., None])
            return np.square(predictions - query_y).mean(-1)

        scores = {CELL: errors(model)}
        if self.learner == "maml":
            scores |= {cell: errors(_with_steps(model, steps)) for cell, steps in INNER_STEPS.items()}
        results = self.scored(
            {self.label(): scores},
            model.record.seconds,
            lambda: model.adapt(example_x[0], example_y[0]).predict(query_x[0]),
        )
        return Outcome(results, model, self.protocol())

    def figure_sections(self, model: Model) -> list[Section]:
        rng, line = self.test_rng(1), np.linspace(-5, 5, 200)
        figure, axes = panels(6, 3, (3.3, 2.2), sharey=True)
        for axis, task in zip(axes, Sinusoids.draw(6, rng)[:, None], strict=True):
            y = Sinusoids.wave(task, x := rng.uniform(-5, 5, Sinusoids.examples))[0]
            axis.plot(line, Sinusoids.wave(task, line)[0], color="#999999", linewidth=3, alpha=0.5)
            axis.plot(line, model.adapt(x, y).predict(line))
            axis.plot(x, y, "o", color="#d55e00")
        return [Section("Fits", "New waves in grey, their examples as dots, and the predictions.", figure=png(figure))]


def _with_steps(model: Model, steps: int) -> Model:
    learner = copy(model.learner)
    learner.settings = learner.settings.changed({"test_steps": steps})
    return Model(learner, private=True)
