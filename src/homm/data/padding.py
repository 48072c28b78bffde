"""Puts tasks of different lengths into batches of bounded size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np
import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

CHUNK_ROWS = 8192  # few enough to stay in the processor's cache
Positions = Int[np.ndarray, " task"]


def groups(keys: Iterable[Hashable]) -> list[Positions]:
    """The positions of each distinct key."""
    found = defaultdict(list)
    for position, key in enumerate(keys):
        found[key].append(position)
    return [np.array(positions) for positions in found.values()]


def chunks(
    lengths: Int[np.ndarray, " task"], most_rows: Callable[[int], int] = lambda length: CHUNK_ROWS
) -> Iterator[Positions]:
    """Tasks of similar length, so that little is padding. `most_rows` bounds a chunk, given its longest task's."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        longest = max(int(lengths[order[0]]), 1)
        count = max(1, most_rows(longest) // longest)
        yield order[:count]
        order = order[count:]


def pad(
    rows: Shaped[Tensor, "all_rows ..."], lengths: Int[np.ndarray, " task"]
) -> tuple[Shaped[Tensor, "task row ..."], Bool[Tensor, "task row"] | None]:
    """Each task's rows with zeros after them, and which rows are real if not all are."""
    shape = len(lengths), int(lengths.max())
    if len(rows) == shape[0] * shape[1]:
        return rows.unflatten(0, shape), None
    mask = torch.from_numpy(np.arange(shape[1]) < lengths[:, None]).to(rows.device)
    return rows.new_zeros(*shape, *rows.shape[1:]).index_put_((mask,), rows), mask
