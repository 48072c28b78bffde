"""Episodes of mappings and questions, drawn as positions among a set of tasks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np
import torch
from jaxtyping import Int

from homm.data.episodes import Pairs

PairArray = Int[np.ndarray, "pair 2"]
MOST_DERIVED = 2000


def derive(
    mappings: Sequence[PairArray], allowed: Callable[[PairArray], bool], rng: np.random.Generator
) -> list[PairArray]:
    """Further mappings with pairs (A(p), B(p)), where A and B are given mappings or the identity."""
    if not mappings:
        return []
    sources = np.unique(np.concatenate(mappings)[:, 0])
    known = [*mappings, np.column_stack([sources, sources])]
    orders = np.array(list(permutations(range(len(known)), 2)))
    derived = []
    for first, second in rng.permutation(orders[orders[:, 0] < len(mappings)])[:MOST_DERIVED]:
        a, b = known[first], known[second]
        _, in_a, in_b = np.intersect1d(a[:, 0], b[:, 0], return_indices=True)
        pairs = np.column_stack([a[in_a, 1], b[in_b, 1]])
        if len(pairs) >= 2 and allowed(pairs):
            derived.append(pairs)
    return derived


def example_count(most: int, few_shot_share: float, rng: np.random.Generator) -> int:
    """Usually `most`; for a share of the draws, anything from 1 up, evenly on a log scale."""
    return int(math.exp(rng.uniform(0, math.log(most + 1)))) if rng.random() < few_shot_share else most


def split_pairs(
    mappings: Sequence[PairArray], examples: int, queries: int, rng: np.random.Generator
) -> tuple[Pairs, Pairs]:
    """Shuffle each mapping's pairs into examples and queries. Probes take at most a quarter of them."""
    shuffled = [rng.permutation(pairs) for pairs in mappings]
    cuts = [max(1, min(queries, len(pairs) // 4)) for pairs in mappings]
    return (
        pad_pairs([pairs[cut : cut + examples] for pairs, cut in zip(shuffled, cuts, strict=True)]),
        pad_pairs([pairs[:cut] for pairs, cut in zip(shuffled, cuts, strict=True)]),
    )


def pad_pairs(mappings: Sequence[PairArray]) -> Pairs:
    counts = np.array([len(pairs) for pairs in mappings])
    mask = np.arange(counts.max()) < counts[:, None]
    padded = np.zeros((*mask.shape, 2), dtype=np.int64)
    padded[mask] = np.concatenate(mappings)
    sources, targets = torch.from_numpy(padded).unbind(-1)
    return Pairs(sources, targets, torch.from_numpy(mask))
