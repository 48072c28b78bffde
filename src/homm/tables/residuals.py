"""Predicts residuals: the detail at single inputs that an embedding cannot represent."""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from homm.tables.conditions import Fits
from homm.tables.graph import ConditionGraph
from homm.tables.records import Codes, Records, row_keys
from homm.tables.transfer import Used

MOST_ROWS = 20_000


def predict_residuals(
    graph: ConditionGraph, evidence: Fits, target: int, sources: list[int], used: Used, task: Codes, queries: Records
) -> tuple[Float[Tensor, "row output"], Float[Tensor, " row"]]:
    """Each row's expected residual, and the noise variance that is left unexplained. Row i belongs to `task[i]`.

    This is a ridge regression on other residuals at the same input (see `_regressors`), fitted to the graph's rows.
    It is solved once for each distinct set of sources that tasks use.
    """
    if target not in graph.fits:
        noise = torch.full((len(task),), graph.prior(target).noise_variance)
        return torch.zeros(len(task), graph.basis.outputs), noise
    fit = graph.fits[target]
    rows = np.random.default_rng(0).permutation(len(fit.records))[:MOST_ROWS]
    design = _regressors(graph, graph.fits, target, sources, fit.records[rows], leave_out=True)
    design, residuals = design.flatten(0, 1), fit.residuals[rows].flatten()
    gram, moments = design.T @ design, design.T @ residuals

    usable = torch.from_numpy(np.column_stack([np.ones(len(used), dtype=bool), used, used]))
    patterns, pattern = usable.unique(dim=0, return_inverse=True)
    penalty = torch.diag(gram.diagonal() * 1e-3 + 2 * residuals.square().mean() + 1e-12)
    masked_gram = gram * (patterns.unsqueeze(1) & patterns.unsqueeze(2))
    weights = torch.linalg.solve(masked_gram + penalty, (moments * patterns).unsqueeze(-1)).squeeze(-1)
    remaining = (1 - weights @ moments / (residuals.square().sum() + 1e-12)).clamp(min=0) * fit.prior.noise_variance
    regressors = _regressors(graph, evidence, target, sources, queries, leave_out=False)
    return torch.einsum("rot,rt->ro", regressors, weights[pattern[task]]), remaining[pattern[task]]


def _regressors(
    graph: ConditionGraph, evidence: Fits, target: int, sources: list[int], rows: Records, leave_out: bool
) -> Float[Tensor, "row output term"]:
    """The mean residual in the target, then the entity's residual in each source, then the mean in each source.

    With `leave_out`, the rows are among those that the means were taken over, so each entity is removed from them.
    """
    points = rows.points()
    cells, individual, means = row_keys(rows.entity, points), [], []
    for condition in [target, *sources]:
        mean, count = graph.fits[condition].residuals_by_input(points)
        if leave_out or condition != target:
            value, repeats = evidence[condition].residuals_by_cell(cells)
            individual.append(value)
        if leave_out:
            mean = (mean * count - value * repeats) / (count - repeats).clamp(min=1)
        means.append(mean)
    return torch.stack([means[0], *individual[leave_out:], *means[1:]], dim=-1)
