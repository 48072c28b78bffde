"""A small residual network, which for twice Conv-4's time tells similar drawings apart much better."""

from __future__ import annotations

from itertools import pairwise

from jaxtyping import Float
from torch import Tensor, nn

from homm.nn.conv4 import Block, Maps


class ResNet6(nn.Module):
    """Six of Conv-4's blocks. Three of them pool, and the last two are a residual pair."""

    def __init__(self, channels: int, filters: int = 64) -> None:
        super().__init__()
        sizes = [channels, max(1, filters // 2), filters, *[2 * filters] * 4]
        self.blocks = nn.ModuleList(Block(*pair, stride=1) for pair in pairwise(sizes))

    def forward(self, x: Maps) -> Float[Tensor, "image feature"]:
        return self.maps(x).mean(dim=(2, 3))

    def maps(self, x: Maps) -> Maps:
        """The last maps before they are averaged."""
        first, second, third, fourth, fifth, sixth = self.blocks
        x = fourth(third(second(first(x)), pool=False))
        return x + sixth(fifth(x, pool=False), pool=False)
