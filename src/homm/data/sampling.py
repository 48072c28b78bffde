"""N-way K-shot episodes, as positions among labelled inputs. Nothing here loops over episodes."""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Int
from torch.nn import functional

from homm.data.episodes import Episodes, Rows
from homm.data.labelled import Labelled
from homm.errors import InputError

Positions = Int[np.ndarray, "task way input"]


def distinct(sizes: Int[np.ndarray, "*batch"], count: int, rng: np.random.Generator) -> Int[np.ndarray, "*batch count"]:
    """For each size, `count` different numbers below it in random order, by Floyd's algorithm."""
    chosen = np.empty((*sizes.shape, count), np.int64)
    for index in range(count):
        top = sizes - count + index
        drawn = rng.integers(top + 1)
        chosen[..., index] = np.where((chosen[..., :index] == drawn[..., None]).any(-1), top, drawn)
    return rng.permuted(chosen, axis=-1)


def members(data: Labelled, chosen: Int[np.ndarray, "*batch"], count: int, rng: np.random.Generator) -> np.ndarray:
    """The positions of `count` different inputs of each chosen class."""
    return data.starts[chosen][..., None] + distinct(data.counts[chosen], count, rng)


def as_episodes(positions: Positions, shots: int, rng: np.random.Generator) -> Episodes:
    """The first `shots` inputs of each class are the examples, in random order, and the rest are queries."""

    def rows(part: Positions, shuffle: bool) -> Rows:
        tasks, ways, each = part.shape
        order = np.tile(np.arange(ways * each), (tasks, 1))
        order = rng.permuted(order, axis=1) if shuffle else order
        x = torch.from_numpy(np.take_along_axis(part.reshape(tasks, -1), order, axis=1))
        return Rows(x, functional.one_hot(torch.from_numpy(order // each), ways).float())

    return Episodes(rows(positions[..., :shots], True), rows(positions[..., shots:], False))


def draw(
    data: Labelled, tasks: int, ways: int, shots: int, queries: int, rng: np.random.Generator, within: bool = False
) -> Episodes:
    """Independent episodes. With `within`, each takes all its classes from one group."""
    check_sizes(data, ways, shots + queries)
    groups = data.groups if within else np.zeros_like(data.groups)
    sizes = np.bincount(groups)
    if sizes.max() < ways:
        raise InputError(f"No group has the {ways} classes that an episode needs; the largest has {sizes.max()}.")
    group = rng.choice(np.flatnonzero(sizes >= ways), tasks)
    places = (np.cumsum(sizes) - sizes)[group, None] + distinct(sizes[group], ways, rng)
    return as_episodes(members(data, np.argsort(groups, kind="stable")[places], shots + queries, rng), shots, rng)


def check_sizes(data: Labelled, ways: int, each: int) -> None:
    if len(data.counts) < ways:
        raise InputError(f"There are {len(data.counts)} classes, and an episode needs {ways}.")
    if (size := data.counts.min()) < each:
        raise InputError(
            f"Class {data.names[data.counts.argmin()]!r} has {size} input{'s' * int(size != 1)}, "
            f"and an episode needs {each} of each class."
        )
