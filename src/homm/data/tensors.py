"""Checks the batches of tensors that a learner is called with, and leaves them in the graph."""

from __future__ import annotations

import torch
from jaxtyping import Bool, Shaped
from torch import Tensor
from torch.nn import functional

from homm.data.episodes import Rows
from homm.data.signature import Signature
from homm.errors import InputError


def check_batch(
    x: Shaped[Tensor, "task row ..."], mask: Tensor | None, signature: Signature, name: str, tasks: int | None = None
) -> Bool[Tensor, "task row"] | None:
    """Gives the mask as booleans, or None if it hides nothing."""
    if not isinstance(x, Tensor) or x.shape[2:] != signature.shape or tasks not in (None, len(x)):
        wanted = ", ".join(map(str, (tasks or "task", "row", *signature.shape)))
        raise InputError(f"{name}_x must be a tensor of shape ({wanted}); got {_described(x)}.")
    if mask is not None and (not isinstance(mask, Tensor) or mask.shape != x.shape[:2]):
        raise InputError(f"{name}_mask must be a tensor of shape {tuple(x.shape[:2])}; got {_described(mask)}.")
    return None if mask is None or mask.all() else mask.bool()


def check_support(given: Rows, signature: Signature, most_ways: int | None) -> Rows:
    """The same rows, with an axis for the targets, labels made one-hot, and zeros for the padding's targets."""
    x, y, actions = given.x, given.y, given.actions
    mask = check_batch(x, given.mask, signature, "support")
    if not x.shape[:2].numel() or (mask is not None and not mask.any(-1).all()):
        raise InputError("Every task needs at least one example in its support set.")
    if signature.actions == (actions is None):
        raise InputError("actions= gives each row's action to a learner of rewards, and to no other.")
    rows, width = tuple(x.shape[:2]), 1 if signature.classes else signature.targets
    if not isinstance(y, Tensor) or y.shape not in ((*rows, width), rows if width == 1 else None):
        raise InputError(f"support_y must have shape {rows if width == 1 else (*rows, width)}; got {_described(y)}.")
    y = y.reshape(*rows, width)
    if mask is not None:
        y, actions = y.masked_fill(~mask.unsqueeze(-1), 0), None if actions is None else actions * mask
    if signature.classes:
        least, most = (value.item() for value in torch.aminmax(y.long()))
        if least < 0 or most >= (most_ways or most + 1) or (y != y.long()).any():
            limit = f"to {most_ways - 1}" if most_ways else "up"
            raise InputError(f"Labels must be whole numbers from 0 {limit}; support_y has {y.min():g} to {y.max():g}.")
        y = functional.one_hot(y[..., 0].long(), max(signature.outputs, int(most) + 1))
    return Rows(x, y, mask, actions)


def _described(value: object) -> str:
    return str(tuple(value.shape)) if isinstance(value, Tensor) else type(value).__name__
