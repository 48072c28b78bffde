"""The preprocessing of gradients for a coordinatewise optimiser (Andrychowicz et al. 2016, appendix A)."""

from __future__ import annotations

import math

import torch
from jaxtyping import Float
from torch import Tensor

RANGE = 10.0


def log_and_sign(values: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch 2"]:
    """(log|x| / p, sign x) if |x| ≥ exp(-p), and otherwise (-1, x exp(p)), with p = RANGE. It is detached."""
    values = values.detach()
    size = (values.abs().clamp(min=math.exp(-RANGE))).log() / RANGE
    return torch.stack([size, (values * math.exp(RANGE)).clamp(-1, 1)], dim=-1)
