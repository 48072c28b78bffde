"""Sine waves, the regression benchmark of Finn, Abbeel & Levine 2017."""

from __future__ import annotations

import numpy as np
from jaxtyping import Float

from homm.data.signature import Signature
from homm.domains.base import Curriculum, Domain, TaskArray

TRAINED = 20_000


class Sinusoids(Domain):
    """Amplitudes from 0.1 to 5, phases from 0 to π, and inputs from -5 to 5."""

    signature = Signature(inputs=1)
    examples = 5

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def curriculum(self) -> Curriculum:
        return Curriculum(self.draw(TRAINED, np.random.default_rng(self.seed)))

    @staticmethod
    def draw(count: int, rng: np.random.Generator) -> TaskArray:
        return rng.uniform((0.1, 0), (5, np.pi), (count, 2))

    def inputs(self, count: int, rng: np.random.Generator) -> Float[np.ndarray, "count 1"]:
        return rng.uniform(-5, 5, (count, 1))

    def outputs(
        self, tasks: TaskArray, x: Float[np.ndarray, "row 1"], rng: np.random.Generator
    ) -> Float[np.ndarray, "task row"]:
        return self.wave(tasks, x[:, 0])

    @staticmethod
    def wave(tasks: TaskArray, x: Float[np.ndarray, "*task row"]) -> Float[np.ndarray, "task row"]:
        return tasks[:, :1] * np.sin(x - tasks[:, 1:])
