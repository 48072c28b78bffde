"""A positional encoding (Mildenhall et al. 2020), without which dense layers are slow to learn sharp changes."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor, nn

LOWEST = 0.8  # one period then spans about eight standard deviations, which is more than the data does


class PositionalEncoding(nn.Module):
    """Each standardised input, and its sines and cosines. Faster waves are fainter, so smooth shapes come first."""

    frequencies: Tensor
    amplitudes: Tensor

    def __init__(self, inputs: int, count: int) -> None:
        super().__init__()
        orders = torch.arange(1.0, count + 1)
        self.size = inputs * (1 + 2 * count)
        self.register_buffer("frequencies", LOWEST * orders, persistent=False)
        amplitudes = nn.functional.normalize(orders**-0.8, dim=0) * (count / 2) ** 0.5
        self.register_buffer("amplitudes", amplitudes, persistent=False)

    def forward(self, x: Float[Tensor, "row input"]) -> Float[Tensor, "row feature"]:
        angles = x.unsqueeze(-1) * self.frequencies
        return torch.cat([x, *((wave * self.amplitudes).flatten(1) for wave in (angles.sin(), angles.cos()))], dim=-1)
