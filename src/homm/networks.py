"""Building blocks that any learner may use."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from homm.episodes import Signature

Activation = Literal["leaky_relu", "silu"]
_SEEDING = threading.RLock()  # the random state belongs to the process, so threads take turns


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Initialise modules from `seed`, and leave the caller's random state as it was."""
    with _SEEDING, torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        torch.default_generator.manual_seed(seed)
        yield


def mixed_precision(device: torch.device, wanted: bool) -> torch.autocast:
    """Products in bfloat16, if that is wanted and the hardware has instructions for it."""
    if wanted and device.type == "cuda":
        wanted = torch.cuda.is_bf16_supported(including_emulation=False)
    elif wanted:
        abilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
        wanted = device.type == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted)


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


class FourierFeatures(nn.Module):
    """Random features (Rahimi & Recht 2007) whose inner product falls with distance, at several scales.

    Distance is measured after half whitening the points, and after a learned linear correction. The
    points in that metric are the first features.
    """

    frequencies: Tensor
    metric: Tensor

    def __init__(self, size: int, count: int) -> None:
        super().__init__()
        self.size = size + 2 * (count // 2)
        self.register_buffer("frequencies", torch.randn(size, count // 2) * (0.6 * torch.randn(count // 2)).exp())
        self.register_buffer("metric", torch.eye(size))
        self.correction = nn.Parameter(torch.zeros(size, size))
        self.log_scale = nn.Parameter(torch.tensor(0.0))

    @torch.no_grad()
    def measure(self, points: Float[Tensor, "point size"]) -> None:
        variances, axes = torch.linalg.eigh(torch.atleast_2d(points.T.cov(correction=0)).nan_to_num())
        variances = variances.clamp(min=1e-12)
        weights = (variances.sqrt() + 0.05 * variances.sum().sqrt()) ** -0.5
        self.metric.copy_((axes * weights) @ axes.T / (variances * weights**2).sum().sqrt())

    def forward(self, points: Float[Tensor, "*batch size"]) -> Float[Tensor, "*batch feature"]:
        points = points @ self.metric
        points = points + points @ self.correction / 4
        angles = points @ self.frequencies * (4 * self.log_scale).exp()
        return torch.cat([points, torch.cat([angles.sin(), angles.cos()], dim=-1) * angles.shape[-1] ** -0.5], dim=-1)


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
