"""Checks users' inputs and targets against what a few-shot model was trained on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from homm.api import arrays
from homm.domains.classes import encode, listed, with_labels
from homm.episodes import Signature
from homm.errors import InputError
from homm.fewshot.network import FewShotNetwork, Form
from homm.files.intensity import Window
from homm.files.pictures import decode
from homm.reals import rows_of

MOST_EXAMPLES = 100_000
CHUNK_BYTES = 2**26  # of decoded images at once


class Examples(NamedTuple):
    x: Tensor
    y: Float[Tensor, "row output"]
    """One-hot for classes."""
    classes: list[Any] | None
    window: Window | None


def pieces(x: Any, network: FewShotNetwork, window: Window | None) -> Iterator[Tensor]:
    """The inputs as tensors of bounded size, at least one."""
    form = network.plan.form
    if not form.images:
        yield _numbers(x, form)
        return
    with ExitStack() as stack:
        items, size = listed(x, stack), max(1, CHUNK_BYTES // int(np.prod(form.shape)))
        for start in range(0, max(len(items), 1), size):
            yield torch.from_numpy(
                decode(items[start : start + size], form.shape[1], form.shape[0] == 3, window, network.resize)
            )


def examples(x: Any, y: Any, network: FewShotNetwork, encoding: str | None = None) -> Examples:
    form, goal = network.plan.form, network.plan.goal
    with ExitStack() as stack:
        x, y = with_labels(x, y, stack, encoding) if form.images else (x, y)
        if hasattr(y, "__len__") and len(y) > MOST_EXAMPLES:
            raise InputError(f"{len(y):,} examples is over the limit of {MOST_EXAMPLES:,} a task.")
        window = network.window_for(x) if form.images else None
        inputs = torch.cat(list(pieces(x, network, window)))
    if not len(inputs):
        raise InputError("There are no examples; a task needs at least one.")
    if goal.classify:
        codes, names = encode(y, len(inputs))
        return Examples(inputs, (torch.from_numpy(codes)[:, None] == torch.arange(len(names))).float(), names, window)
    targets = rows_of(y, "y")
    if targets.shape != (len(inputs), goal.size):
        raise InputError(f"y must have shape {(len(inputs), goal.size)[: 1 + (goal.size > 1)]}; got {np.shape(y)}.")
    return Examples(inputs, targets, None, window)


def _numbers(x: Any, form: Form) -> Float[Tensor, "row ..."]:
    if form.columns and isinstance(x, pd.DataFrame):
        x = x.rename(columns=str)
        if missing := [name for name in form.columns if name not in x]:
            raise InputError(f"x lacks the column {missing[0]!r}; the model takes {', '.join(form.columns)}.")
        x = x[list(form.columns)]
    if len(form.shape) == 1:
        return torch.from_numpy(arrays.inputs(x, Signature(form.shape[0], categories=form.categories)).copy())
    values = rows_of(x, "x")
    if values.shape[1:] != form.shape:
        raise InputError(f"x must have shape (n, {', '.join(map(str, form.shape))}); got {tuple(values.shape)}.")
    return values


def is_nested(x: Any, form: Form) -> bool:
    """Whether `x` holds a batch of inputs for each task, and not one batch."""
    if not isinstance(x, list | tuple | np.ndarray | Tensor) or not len(x):
        return False
    first: Any = x[0]
    if not form.images:
        return np.ndim(first) == len(form.shape) + 1
    shape = getattr(first, "shape", ())
    return isinstance(first, list | tuple) or len(shape) == 4 or (len(shape) == 3 and min(shape) > 4)
