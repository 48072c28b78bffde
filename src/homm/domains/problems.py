"""Families of small optimisation problems, for an optimiser to learn on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from homm.data.episodes import Problems

Weights = Float[Tensor, "problem weight"]
UNKNOWNS = 10
INPUTS, HIDDEN, CLASSES, ROWS, BATCH, MINIBATCHES = 8, 16, 4, 512, 64, 256


@dataclass(frozen=True)
class Quadratics(Problems):
    """‖Wθ - y‖² in ten unknowns, with W and y normal, as in Andrychowicz et al. 2016."""

    matrix: Float[Tensor, "problem row weight"]
    target: Float[Tensor, "problem row"]

    @classmethod
    def draw(cls, count: int, rng: np.random.Generator) -> Quadratics:
        return cls(
            _normal(rng, count, UNKNOWNS), _normal(rng, count, UNKNOWNS, UNKNOWNS), _normal(rng, count, UNKNOWNS)
        )

    def loss(self, weights: Weights, step: int | None = None) -> Float[Tensor, " problem"]:
        return ((self.matrix @ weights.unsqueeze(-1)).squeeze(-1) - self.target).square().sum(-1)


@dataclass(frozen=True)
class Networks(Problems):
    """A network with one layer of sigmoids learns, from minibatches, the classes that a random network gives."""

    x: Float[Tensor, "problem row input"]
    labels: Int[Tensor, "problem row"]
    minibatches: Int[Tensor, "problem step chosen"]
    """Drawn at random: an optimiser would learn to foresee a cycle."""

    @classmethod
    def draw(cls, count: int, rng: np.random.Generator) -> Networks:
        x = _normal(rng, count, ROWS, INPUTS)
        hidden = (x @ _normal(rng, count, INPUTS, HIDDEN) / INPUTS**0.5).tanh()
        labels = (hidden @ _normal(rng, count, HIDDEN, CLASSES)).argmax(-1)
        start = 0.2 * _normal(rng, count, (INPUTS + 1) * HIDDEN + (HIDDEN + 1) * CLASSES)
        minibatches = torch.from_numpy(rng.integers(ROWS, size=(count, MINIBATCHES, BATCH)))
        return cls(start, functional.pad(x, (0, 1), value=1.0), labels, minibatches)

    def loss(self, weights: Weights, step: int | None = None) -> Float[Tensor, " problem"]:
        x, labels = self.x, self.labels
        if step is not None:
            rows = self.minibatches[:, step % MINIBATCHES]
            x, labels = x.take_along_dim(rows.unsqueeze(-1), dim=1), labels.gather(1, rows)
        inner, outer, bias = weights.split([(INPUTS + 1) * HIDDEN, HIDDEN * CLASSES, CLASSES], dim=-1)
        hidden = (x @ inner.unflatten(-1, (-1, HIDDEN))).sigmoid()
        logits = torch.baddbmm(bias.unsqueeze(-1), outer.unflatten(-1, (CLASSES, -1)), hidden.mT)
        return functional.cross_entropy(logits, labels, reduction="none").mean(-1)


FAMILIES: dict[str, type[Quadratics | Networks]] = {"quadratics": Quadratics, "networks": Networks}


def _normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))
