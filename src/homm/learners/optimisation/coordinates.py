"""How a network that works on one weight at a time is shown its gradient (Andrychowicz et al. 2016, appendix A)."""

from __future__ import annotations

import math

import torch
from jaxtyping import Float
from torch import Tensor

RANGE = 10.0


def log_and_sign(values: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch 2"]:
    """Two numbers of moderate size for values of any size. No gradient flows back."""
    values = values.detach()
    size = (values.abs().clamp(min=math.exp(-RANGE))).log() / RANGE
    return torch.stack([size, (values * math.exp(RANGE)).clamp(-1, 1)], dim=-1)
