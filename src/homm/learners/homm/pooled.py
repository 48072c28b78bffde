"""The paper's M: a network on each (input, target) pair, pooled over the examples."""

from __future__ import annotations

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from homm.episodes import masked_mean
from homm.learners.homm.settings import Settings
from homm.networks import Gated, activation, mlp


class PooledMetaNetwork(nn.Module):
    """Two layers on each pair, the maximum over examples, and two more layers.

    The modern form gates its layers and pools the mean as well as the maximum.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        latent, width = settings.latent, settings.meta_width
        self.modern = settings.modern
        if self.modern:
            self.per_pair = nn.Sequential(Gated(2 * latent, width))
            self.after = nn.Sequential(Gated(2 * width, width), nn.Linear(width, latent))
        else:
            self.per_pair = mlp([2 * latent, width, width], settings.activation)
            self.per_pair.append(activation(settings.activation))
            self.after = mlp([width, width, latent], settings.activation)

    def forward(
        self,
        inputs: Float[Tensor, "*#task row latent"],
        targets: Float[Tensor, "*task row latent"],
        mask: Bool[Tensor, "*#task row"] | None,
    ) -> Float[Tensor, "*task latent"]:
        pairs = self.per_pair(torch.cat(torch.broadcast_tensors(inputs, targets), dim=-1))
        real = pairs if mask is None else pairs.masked_fill(~mask.unsqueeze(-1), -torch.inf)
        pooled = real.amax(dim=-2)
        if self.modern:
            mean = masked_mean(pairs.mT, None if mask is None else mask.unsqueeze(-2))
            pooled = torch.cat([pooled, mean], dim=-1)
        return self.after(pooled)
