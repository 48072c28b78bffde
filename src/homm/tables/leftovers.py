"""Carries over what the basis of curves misses: detail that belongs to single inputs."""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from homm.tables.library import Library
from homm.tables.records import Codes, row_keys
from homm.tables.sheets import Points, Sheet

MOST_ROWS = 20_000


def carry(
    library: Library,
    evidence: dict[int, Sheet],
    target: int,
    sources: list[int],
    used: Bool[np.ndarray, "task source"],
    task: Codes,
    entities: Codes,
    points: Points,
) -> tuple[Float[Tensor, "row output"], Float[Tensor, " row"]]:
    """The leftover to expect in each row, and the variance that remains.

    It is a regression, fitted on the library, on the other entities' leftovers at the same input in the
    target condition and on the entity's own at that input in its sources. Row i belongs to `task[i]`.
    """
    if target not in library.sheets:
        noise = torch.full((len(task),), library.expectation(target).noise)
        return torch.zeros(len(task), library.basis.outputs), noise
    sheet = library.sheets[target]
    rows = np.random.default_rng(0).permutation(len(sheet.points))[:MOST_ROWS]
    known = _terms(library, library.sheets, target, sources, sheet.records.entity[rows], sheet.points[rows], True)
    known, wanted = known.flatten(0, 1), sheet.residuals[rows].flatten()
    gram, moments = known.T @ known, known.T @ wanted

    usable = torch.from_numpy(np.column_stack([np.ones(len(used), dtype=bool), used, used]))
    patterns, pattern = usable.unique(dim=0, return_inverse=True)
    steadying = torch.diag(gram.diagonal() * 1e-3 + 2 * wanted.square().mean() + 1e-12)
    weights = torch.linalg.solve(
        gram * (patterns.unsqueeze(1) & patterns.unsqueeze(2)) + steadying, (moments * patterns).unsqueeze(-1)
    )
    weights = weights.squeeze(-1)
    remaining = (1 - weights @ moments / (wanted.square().sum() + 1e-12)).clamp(min=0) * sheet.expected.noise
    terms = _terms(library, evidence, target, sources, entities, points, False)
    return torch.einsum("rot,rt->ro", terms, weights[pattern[task]]), remaining[pattern[task]]


def _terms(
    library: Library,
    own: dict[int, Sheet],
    target: int,
    sources: list[int],
    entities: Codes,
    points: Points,
    in_library: bool,
) -> Float[Tensor, "row output term"]:
    """The common leftover in the target; the entity's own in each source; the common one in each source."""
    cells, personal, common = row_keys(entities, points), [], []
    for condition in [target, *sources]:
        mean, count = library.sheets[condition].common_leftovers(points)
        if in_library or condition != target:
            value, repeats = own[condition].leftovers(cells)
            personal.append(value)
        if in_library:
            mean = (mean * count - value * repeats) / (count - repeats).clamp(min=1)
        common.append(mean)
    return torch.stack([common[0], *personal[in_library:], *common[1:]], dim=-1)
