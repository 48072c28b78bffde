"""Checks users' arrays against a signature, and pads them into batches of bounded size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from homm.episodes import Rows, Signature
from homm.errors import InputError
from homm.reals import reals

Matrix = Float[np.ndarray, "row column"]
MOST_EXAMPLES = 1_000_000
CHUNK_ROWS = 8192  # small enough to stay in the processor's cache


def inputs(x: Any, signature: Signature, where: str = "") -> Matrix:
    matrix = _matrix(x, signature.inputs, f"{where}x")
    if signature.categories:
        _check_codes(matrix, np.array(signature.categories), f"{where}x")
    return matrix


def examples(data: Any, signature: Signature, where: str = "") -> Matrix:
    """One task's (x, y) or (x, y, actions), side by side in one matrix."""
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        raise InputError(f"{where}expected (x, y) or (x, y, actions); got {type(data).__name__}.")
    x, y, actions = (*data, None)[:3]
    if signature.actions == (actions is None):
        raise InputError(
            f"{where}this model learns from rewards, so it needs actions=, the action taken in each row."
            if signature.actions
            else f"{where}this model is supervised, and takes no actions."
        )
    parts = {
        "x": inputs(x, signature, where),
        "y": _matrix(y, 1 if signature.actions else signature.outputs, f"{where}y"),
    }
    if signature.actions:
        parts["actions"] = _matrix(actions, 1, f"{where}actions")
        _check_codes(parts["actions"], np.array([signature.outputs]), f"{where}actions")
    count = len(parts["x"])
    for name, part in parts.items():
        if len(part) != count:
            raise InputError(f"{where}x has {count} rows, but {name} has {len(part)}.")
    if not count:
        raise InputError(f"{where}there are no examples; a task needs at least one.")
    if count > MOST_EXAMPLES:
        raise InputError(f"{where}{count:,} examples is over the limit of {MOST_EXAMPLES:,} a task.")
    return np.concatenate(list(parts.values()), axis=1)


def as_rows(padded: torch.Tensor, mask: torch.Tensor | None, signature: Signature) -> Rows:
    """Undo the side-by-side layout of `examples`."""
    x, rest = padded[..., : signature.inputs], padded[..., signature.inputs :]
    return Rows(x, rest[..., :1], mask, rest[..., 1].long()) if signature.actions else Rows(x, rest, mask)


def chunks(
    matrices: Sequence[Matrix], device: torch.device
) -> Iterator[tuple[Int[np.ndarray, " task"], Float[torch.Tensor, "task row column"], torch.Tensor | None]]:
    """(positions, padded matrices, mask) for tasks of similar length, so that little is padding."""
    counts = np.array([len(matrix) for matrix in matrices])
    order = np.argsort(-counts, kind="stable")
    while len(order):
        longest = counts[order[0]]
        positions, order = np.split(order, [max(1, CHUNK_ROWS // max(longest, 1))])
        mask = np.arange(longest) < counts[positions, None]
        padded = np.zeros((*mask.shape, matrices[0].shape[1]))
        padded[mask] = np.concatenate([matrices[position] for position in positions])
        yield (
            positions,
            torch.from_numpy(padded).to(device),
            None if mask.all() else torch.from_numpy(mask).to(device),
        )


def _matrix(values: Any, columns: int, name: str) -> Matrix:
    array = reals(values, name)
    if array.ndim == 1 and (columns == 1 or not array.size):
        array = array.reshape(-1, columns)
    if array.ndim != 2 or array.shape[1] != columns:
        raise InputError(f"{name} must have shape {'(n,)' if columns == 1 else f'(n, {columns})'}; got {array.shape}.")
    return array


def _check_codes(matrix: Matrix, counts: Int[np.ndarray, " column"], name: str) -> None:
    wrong = (counts > 0) & ((matrix != matrix.round()) | (matrix < 0) | (matrix >= counts))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"{name} has {matrix[row, column]:g} in row {row}, column {column}; "
            f"it must be a whole number from 0 to {counts[column] - 1}."
        )
