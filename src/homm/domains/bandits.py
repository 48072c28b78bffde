"""Bernoulli bandits whose arms have uniform random means, all played at once, and the classic ways to play."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float, Int

from homm.data.episodes import Bandits

Counts = Float[np.ndarray, "bandit arm"]
Strategy = Callable[[Counts, Counts, np.random.Generator], Counts]
"""From each arm's wins and pulls so far, a score for each arm. The best is pulled, and ties fall at random."""


def draw(count: int, arms: int, pulls: int, rng: np.random.Generator) -> Bandits:
    return Bandits(*(torch.from_numpy(rng.random((count, size), dtype=np.float32)) for size in (arms, pulls, pulls)))


def play(strategy: Strategy, bandits: Bandits, rng: np.random.Generator) -> Int[np.ndarray, "bandit pull"]:
    """The arms that the strategy pulls."""
    means, rows = bandits.means.numpy(), np.arange(len(bandits))
    wins, counts, chosen = np.zeros(means.shape), np.zeros(means.shape), []
    for luck in bandits.luck.numpy().T:
        arms = (strategy(wins, counts, rng) + 1e-9 * rng.random(means.shape)).argmax(-1)
        wins[rows, arms] += luck < means[rows, arms]
        counts[rows, arms] += 1
        chosen.append(arms)
    return np.stack(chosen, axis=1)


def _ucb1(wins: Counts, counts: Counts, rng: np.random.Generator) -> Counts:
    """The upper confidence bound mean + √(2 ln t / n) (Auer, Cesa-Bianchi & Fischer 2002). Untried arms first."""
    divisor = np.maximum(counts, 1)
    return np.where(counts > 0, wins / divisor + np.sqrt(2 * np.log(counts.sum(-1, keepdims=True) + 1) / divisor), 100)


STRATEGIES: dict[str, Strategy] = {
    "random": lambda wins, counts, rng: np.zeros(wins.shape),
    "greedy": lambda wins, counts, rng: (wins + 1) / (counts + 2),
    "UCB1": _ucb1,
    "Thompson": lambda wins, counts, rng: rng.beta(wins + 1, counts - wins + 1),
}
