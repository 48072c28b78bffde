"""Building blocks that any learner may use."""

from __future__ import annotations

from itertools import pairwise
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from homm.episodes import Signature

Activation = Literal["leaky_relu", "silu"]


def activation(name: Activation) -> nn.Module:
    return nn.LeakyReLU(0.2) if name == "leaky_relu" else nn.SiLU()


def mlp(sizes: list[int], nonlinearity: Activation) -> nn.Sequential:
    """Dense layers of the given sizes, the last one linear.

    The weights start large enough to keep the signal's variance. From PyTorch's smaller default, a network
    of products can sit for thousands of steps predicting each task's mean.
    """
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(sizes):
        linear = nn.Linear(fan_in, fan_out)
        nn.init.normal_(linear.weight, std=((2 if layers else 1) / fan_in) ** 0.5)
        layers += [linear, activation(nonlinearity)]
    return nn.Sequential(*layers[:-1])


class Gated(nn.Module):
    """A gated linear unit with a SiLU gate (Shazeer 2020): one projection scales another."""

    def __init__(self, fan_in: int, fan_out: int) -> None:
        super().__init__()
        self.linear = nn.Linear(fan_in, 2 * fan_out)

    def forward(self, x: Float[Tensor, "*batch fan_in"]) -> Float[Tensor, "*batch fan_out"]:
        gate, value = self.linear(x).chunk(2, dim=-1)
        return functional.silu(gate) * value


class Standardise(nn.Module):
    """Centres and scales columns by statistics that are measured once and saved with the weights.

    Raw values stay in float64, so that a large offset such as a timestamp costs no precision.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(size, dtype=torch.float64))

    def measure(self, values: Float[Tensor, "*batch size"]) -> None:
        scale, mean = torch.std_mean(values.flatten(0, -2).double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(scale > 0, scale, 1))

    def forward(self, values: Float[Tensor, "*batch size"]) -> Float[Tensor, "*batch size"]:
        return ((values - self.mean) / self.scale).float()

    def undo(self, values: Float[Tensor, "*batch size"]) -> Float[Tensor, "*batch size"]:
        return values * self.scale + self.mean


class Columns(nn.Module):
    """Turns raw input columns into features: quantities standardised, category codes one-hot."""

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self.categories = signature.categories
        self.standardise = Standardise(signature.inputs)
        self.size = sum(max(count, 1) for count in self.categories) or signature.inputs

    def forward(self, x: Float[Tensor, "*batch input"]) -> Float[Tensor, "*batch feature"]:
        scaled = self.standardise(x)
        if not self.categories:
            return scaled
        features = [
            functional.one_hot(x[..., column].long(), count).to(scaled) if count else scaled[..., column, None]
            for column, count in enumerate(self.categories)
        ]
        return torch.cat(features, dim=-1)
