"""The backbone for rows of numbers: dense layers with ReLU."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn


class Dense(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([inputs, *[width] * depth]))

    def forward(self, x: Float[Tensor, "row ..."]) -> Float[Tensor, "row feature"]:
        x = x.flatten(1)
        for layer in self.layers:
            x = layer(x).relu()
        return x

    def per_task(
        self, weights: Mapping[str, Tensor], x: Float[Tensor, "task row ..."], transductive: bool
    ) -> Float[Tensor, "task row feature"]:
        """Each task's rows under its own weights. There are no statistics for `transductive` to change."""
        x = x.flatten(2)
        for index in range(len(self.layers)):
            x = torch.baddbmm(weights[f"layers.{index}.bias"][:, None], x, weights[f"layers.{index}.weight"].mT).relu()
        return x
