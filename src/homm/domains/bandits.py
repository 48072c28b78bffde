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
    """The arms that it pulls."""
    means, rows = bandits.means.numpy(), np.arange(len(bandits))
    wins, tries, chosen = np.zeros(means.shape), np.zeros(means.shape), []
    for luck in bandits.luck.numpy().T:
        arms = (strategy(wins, tries, rng) + 1e-9 * rng.random(means.shape)).argmax(-1)
        wins[rows, arms] += luck < means[rows, arms]
        tries[rows, arms] += 1
        chosen.append(arms)
    return np.stack(chosen, axis=1)


def _ucb1(wins: Counts, tries: Counts, rng: np.random.Generator) -> Counts:
    """Auer, Cesa-Bianchi & Fischer 2002, with its own constant."""
    some = np.maximum(tries, 1)
    return np.where(tries > 0, wins / some + np.sqrt(2 * np.log(tries.sum(-1, keepdims=True) + 1) / some), 100)


STRATEGIES: dict[str, Strategy] = {
    "random": lambda wins, tries, rng: np.zeros(wins.shape),
    "greedy": lambda wins, tries, rng: (wins + 1) / (tries + 2),
    "UCB1": _ucb1,
    "Thompson": lambda wins, tries, rng: rng.beta(wins + 1, tries - wins + 1),
}
