"""The learned optimiser beside Adam and SGD (Andrychowicz et al. 2016)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float

from homm.data.episodes import Problems
from homm.domains.problems import FAMILIES
from homm.experiments.benchmark import Benchmark
from homm.experiments.runner import Outcome
from homm.models.agents import OptimiserModel
from homm.models.preparing import prepare
from homm.report.page import Section
from homm.report.plots import step_curves

RATES = 10 ** np.arange(-3, 1.6, 0.125)
BASELINES: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "Adam": torch.optim.Adam,
    "SGD": torch.optim.SGD,
    "SGD with momentum": partial(torch.optim.SGD, momentum=0.9),
}


@dataclass(frozen=True)
class OptimiserExperiment(Benchmark):
    title = "Learned optimiser"
    measure = "Final loss, with each rival at the rate that is best on these very problems"
    learner: str = "optimiser"
    episodes: int = 200

    def run(self, seed: int) -> Outcome:
        model = prepare(self.overrides["problems"], self.learner, seed, self.overrides).run(self.progress)
        assert isinstance(model, OptimiserModel)
        family, steps = model.learner.settings.problems, model.learner.settings.horizon
        test = FAMILIES[family].draw(self.episodes, self.test_rng())
        curves = {self.label(): descend(test, model.optimiser, steps, steps)}
        for name, baseline in BASELINES.items():
            ends = [descend(test, partial(baseline, lr=rate), steps, 1).mean() for rate in RATES]
            curves[name] = descend(test, partial(baseline, lr=RATES[np.nanargmin(ends)]), steps, steps)
        cell, means = f"{family}, {steps} steps", {name: losses.mean(-1) for name, losses in curves.items()}
        figure = step_curves(means, xlabel="step", ylabel="mean loss", yscale="log")
        return Outcome(
            self.scored({name: {cell: losses[-1]} for name, losses in curves.items()}, model.record.seconds),
            model,
            self.protocol(problems=cell),
            [Section("Descent", "The loss on all of each problem's data.", figure=figure)],
        )


def descend(
    problems: Problems, make: Callable[..., torch.optim.Optimizer], steps: int, kept: int
) -> Float[np.ndarray, "kept problem"]:
    """The losses after each of the last `kept` steps. Updates are elementwise, so one optimiser serves all problems."""
    weights = problems.start.clone().requires_grad_()
    optimiser, losses = make([weights]), []
    for step in range(steps):
        optimiser.zero_grad()
        problems.loss(weights, step).sum().backward()
        optimiser.step()
        if step >= steps - kept:
            losses.append(problems.loss(weights.detach()))
    return torch.stack(losses).double().numpy()
