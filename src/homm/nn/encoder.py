"""A backbone, and what every few-shot learner does to its features."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from jaxtyping import Float, Shaped
from torch import Tensor, nn
from torch.nn import functional

from homm import processes
from homm.errors import InputError
from homm.nn.layers import mixed_precision

NORM = 8.0
"""The length of normalised features: that of 64 numbers of unit size."""


class Encoder(nn.Module):
    """Flattens the backbone's output and, if asked, centres it and gives it a fixed length."""

    def __init__(self, backbone: nn.Module, sample: Shaped[Tensor, "2 ..."], normalise: bool) -> None:
        """`sample` is two inputs, from which the sizes are found."""
        super().__init__()
        self.backbone = backbone
        try:
            with torch.no_grad():
                features = backbone.eval()(sample)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"The backbone cannot take a batch of shape {tuple(sample.shape)}: {error}") from None
        if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != 2:
            got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise InputError(f"The backbone must give a tensor of shape (2, features) for 2 inputs; got {got}.")
        self.input_shape, self.size = sample.shape[1:], features[0].numel()
        self.shape = tuple(features.shape[1:]) if features.ndim == 4 else (self.size, 1, 1)
        """The features as maps: (channel, height, width)."""
        with torch.no_grad():
            self.map_shape = tuple(self._maps(sample).shape[1:])
        self.centre = nn.BatchNorm1d(self.size, affine=False) if normalise else None
        self.mixed_precision = False

    def forward(self, x: Float[Tensor, "input ..."]) -> Float[Tensor, "input feature"]:
        with self._precision(x):
            features = processes.shared(lambda part: _unmixed(self.backbone(part).flatten(1)), x)
        return self.finish(features)

    def finish(self, features: Float[Tensor, "input feature"], running: bool = False) -> Float[Tensor, "input feature"]:
        """With `running`, the centring uses its running statistics even in training."""
        if (centre := self.centre) is None:
            return features
        centred = (
            functional.batch_norm(features, centre.running_mean, centre.running_var) if running else centre(features)
        )
        return NORM * functional.normalize(centred, dim=-1)

    def maps(self, x: Float[Tensor, "input ..."]) -> Float[Tensor, "input channel height width"]:
        """The last maps before pooling, where the backbone has a `maps` method; otherwise its output."""
        with self._precision(x):
            return processes.shared(lambda part: _unmixed(self._maps(part)), x)

    def _maps(self, x: Float[Tensor, "input ..."]) -> Float[Tensor, "input channel height width"]:
        maps = getattr(self.backbone, "maps", None)
        return maps(x) if callable(maps) else self.backbone(x).reshape(-1, *self.shape)

    def _precision(self, x: Tensor) -> AbstractContextManager[Any]:
        """Only a backbone in training runs in bfloat16, so every solve and every prediction is exact."""
        return mixed_precision(x.device, True) if self.mixed_precision and self.training else nullcontext()


def _unmixed(features: Tensor) -> Tensor:
    return features.to(torch.promote_types(features.dtype, torch.float32))
