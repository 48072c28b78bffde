"""The body of SNAIL (Mishra et al. 2018): causal convolutions and causal attention, each adding channels.

`forward` reads a whole sequence. `follow` gives what it would output for one more step, for many
candidate steps at once, from the sequence's traces. A trace is a block's cache of the earlier steps: keys and
values for attention, or the delayed term of a convolution. Attention is over earlier steps only.
"""

from __future__ import annotations

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

Steps = Float[Tensor, "task step channel"]


class Convolution(nn.Module):
    """A gated convolution over a step and the one `dilation` before it."""

    def __init__(self, channels: int, added: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.now, self.trace = nn.Linear(channels, 2 * added), nn.Linear(channels, 2 * added, bias=False)

    def forward(self, x: Steps, traces: Steps, following: bool) -> Steps:
        if not following:
            before = functional.pad(traces, (0, 0, self.dilation, 0))[:, : x.shape[1]]
        else:
            before = traces[:, -self.dilation, None] if traces.shape[1] >= self.dilation else traces.new_zeros(())
        value, gate = (self.now(x) + before).chunk(2, dim=-1)
        return value.tanh() * gate.sigmoid()


class Attention(nn.Module):
    def __init__(self, channels: int, added: int, keys: int) -> None:
        super().__init__()
        self.sizes = [keys, added]
        self.query, self.trace = nn.Linear(channels, keys, bias=False), nn.Linear(channels, keys + added, bias=False)
        with torch.no_grad():  # at first, a step attends to those that are like it
            self.trace.weight[:keys] = nn.init.orthogonal_(self.query.weight, gain=1.4)

    def forward(self, x: Steps, traces: Steps, following: bool) -> Steps:
        # An empty step comes first, so that there is always something to attend to.
        keys, values = functional.pad(traces, (0, 0, 1, 0 if following else -1)).split(self.sizes, dim=-1)
        scores = self.query(x) @ keys.mT / self.sizes[0] ** 0.5
        if not following:
            scores = scores + scores.new_full(scores.shape[1:], -math.inf).triu(1)
        return scores.softmax(-1) @ values


class SnailBody(nn.Module):
    """Attention, then twice over: convolutions that reach back `length` steps, and attention."""

    def __init__(self, channels: int, length: int, filters: int, keys: int) -> None:
        super().__init__()
        dilations = [2**power for power in range(max(1, math.ceil(math.log2(length))))]
        self.blocks = nn.ModuleList(
            Convolution(channels + index * filters, filters, dilation)
            if dilation
            else Attention(channels + index * filters, filters, keys)
            for index, dilation in enumerate([0, *dilations, 0, *dilations, 0])
        )
        self.size = channels + len(self.blocks) * filters

    def forward(self, x: Steps) -> tuple[Steps, list[Steps]]:
        """The outputs, and each block's traces."""
        traces = []
        for block in self.blocks:
            traces.append(block.get_submodule("trace")(x))
            x = torch.cat([x, block(x, traces[-1], False)], dim=-1)
        return x, traces

    def follow(self, x: Steps, traces: list[Steps]) -> Steps:
        for block, trace in zip(self.blocks, traces, strict=True):
            x = torch.cat([x, block(x, trace, True)], dim=-1)
        return x

    def traces(self, outputs: Steps) -> list[Steps]:
        """Each block's traces, recomputed from the body's outputs. A block's input is their first channels."""
        layers = [block.get_submodule("trace") for block in self.blocks]
        return [layer(outputs[..., : layer.get_parameter("weight").shape[1]]) for layer in layers]
