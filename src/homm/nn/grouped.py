"""A 3×3 convolution and batch statistics for each task, whose second derivatives are as quick as their first.

A convolution is a trilinear form in its input, its weights and its output's gradient, so the derivative
of each of the three operations below is made of the other two. PyTorch's own double backward loops over
the groups instead.
"""

from __future__ import annotations

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional, grad

Grouped = Float[Tensor, "row task*channel height width"]
Filters = Float[Tensor, "task filter channel 3 3"]
INPUT, WEIGHT, OUTPUT = range(3)


def convolve(x: Grouped, weight: Filters, stride: int) -> Grouped:
    flat = weight.movedim(2, -1).contiguous().flatten(0, 1).movedim(-1, 1)
    return _Side.apply(OUTPUT, (x.shape, flat.shape, stride, len(weight)), x, flat, None)


def channel_statistics(x: Grouped) -> tuple[Float[Tensor, " task*channel"], Float[Tensor, " task*channel"]]:
    """Each channel's mean and variance."""
    return _Statistics.apply(x.movedim(1, -1).flatten(0, 2))


class _Statistics(torch.autograd.Function):
    """The mean and variance of each column. The backward takes one pass over the rows; autograd's takes six."""

    @staticmethod
    def forward(context: Any, rows: Float[Tensor, "row channel"]) -> tuple[Tensor, Tensor]:
        mean = rows.mean(0)
        context.save_for_backward(rows, mean)
        return mean, (rows - mean).square_().mean(0)

    @staticmethod
    def backward(context: Any, grad_mean: Tensor, grad_variance: Tensor) -> Tensor:
        rows, mean = context.saved_tensors
        scale = 2 * grad_variance / len(rows)
        return torch.addcmul(grad_mean / len(rows) - scale * mean, rows, scale)


class _Side(torch.autograd.Function):
    """The convolution's output, input gradient or weight gradient, as `side` says, from the other two tensors."""

    @staticmethod
    def forward(context: Any, side: int, layout: Any, *sides: Any) -> Tensor:
        context.side, context.layout = side, layout
        context.save_for_backward(*sides)
        input_shape, weight_shape, stride, groups = layout
        laid_out: list[Any] = [
            None if tensor is None else tensor.contiguous(memory_format=torch.channels_last) for tensor in sides
        ]
        x, weight, output = laid_out
        if side == INPUT:
            # A real tensor, unlike the stand-in of `conv2d_input`, keeps the channels-last kernel in use.
            x = torch.empty(input_shape, dtype=output.dtype, device=output.device, memory_format=torch.channels_last)
            geometry = [stride] * 2, [1, 1], [1, 1], False, [0, 0], groups
            return torch.ops.aten.convolution_backward(output, x, weight, None, *geometry, [True, False, False])[0]
        if side == WEIGHT:
            return grad.conv2d_weight(x, weight_shape, output, stride, 1, groups=groups)
        return functional.conv2d(x, weight, None, stride, 1, groups=groups)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sides = list(context.saved_tensors)
        sides[context.side] = gradient
        return (
            None,
            None,
            *(
                _Side.apply(side, context.layout, *sides[:side], None, *sides[side + 1 :]) if needed else None
                for side, needed in enumerate(context.needs_input_grad[2:])
            ),
        )
