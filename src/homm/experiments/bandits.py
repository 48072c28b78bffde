"""Meta-reinforcement learning on Bernoulli bandits (Duan et al. 2016)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from homm.domains import bandits
from homm.experiments.benchmark import Benchmark
from homm.experiments.runner import Outcome
from homm.models.preparing import prepare
from homm.report.page import Section
from homm.report.plots import step_curves

PUBLISHED = {"rl2": {10: 6.7, 100: 78.7}, "snail": {100: 79.1}}
CHUNK_BANDITS = 500


@dataclass(frozen=True)
class BanditExperiment(Benchmark):
    title = "Bandits"
    measure = "Total reward, as the sum of the pulled arms' means"
    learner: str = "rl2"
    episodes: int = 10_000

    def published(self) -> Mapping[str, float]:
        return {f"5 arms, {pulls} pulls": reward for pulls, reward in PUBLISHED.get(self.learner, {}).items()}

    def run(self, seed: int) -> Outcome:
        model, rng = prepare("bandits", self.learner, seed, self.overrides).run(self.progress), self.test_rng()
        policy, settings = model.learner, model.learner.settings
        test, device = bandits.draw(self.episodes, settings.arms, settings.pulls, rng), model.device
        parts = [policy.play(test[at : at + CHUNK_BANDITS].to(device)) for at in range(0, len(test), CHUNK_BANDITS)]
        pulled = {self.label(): torch.cat(parts).cpu().numpy()}
        pulled |= {name: bandits.play(strategy, test, rng) for name, strategy in bandits.STRATEGIES.items()}
        means, cell = test.means.double().numpy(), f"{settings.arms} arms, {settings.pulls} pulls"
        rewards = {name: np.take_along_axis(means, arms, axis=1) for name, arms in pulled.items()}
        scores = {name: {cell: earned.sum(-1)} for name, earned in rewards.items()}

        regrets = {name: means.max(-1).mean() - earned.mean(0) for name, earned in rewards.items()}
        figure = step_curves(regrets, xlabel="pull", ylabel="regret of that pull", ylim=0)
        section = Section("Regret", "The best arm's mean less that of the arm pulled.", figure=figure)
        results = self.scored(scores, model.record.seconds, lambda: policy.play(test[:1].to(device)))
        return Outcome(results, model, self.protocol(game=cell), [section])
