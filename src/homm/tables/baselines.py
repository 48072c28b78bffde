"""The simple ways to predict one condition from another, which a table model has to beat."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from homm.tables.basis import Basis
from homm.tables.conditions import ConditionFit, InputKeys
from homm.tables.gaussians import matvec
from homm.tables.graph import ConditionGraph
from homm.tables.mappings import shared_entities
from homm.tables.records import Codes, Records, row_keys

MEAN, UNCHANGED, DIFFERENCE, RIDGE = "Mean target", "Source unchanged", "Source + mean difference", "Ridge"
RIDGE_POINTS, RIDGE_ENTITIES = 1000, 5
PENALTIES = np.logspace(-3, 5, 25)


def baselines(
    graph: ConditionGraph, known: ConditionFit, source: int, target: int, queries: Records
) -> dict[str, np.ndarray]:
    """Predictions of `queries`, in the user's units. `known` is the fit of the same entities in the source condition.

    Where a curve was not measured at an input, its fitted value stands in. Ridge needs a complete grid.
    """
    basis, before, after = graph.basis, graph.fits[source], graph.fits[target]
    points, design = queries.points(), basis.design(queries.x)
    shared = shared_entities(before, after)
    unchanged = _values(known, queries.entity, points, design)
    mean_before, mean_after = (_mean(fit, shared, points, design) for fit in (before, after))
    predictions = {MEAN: mean_after, UNCHANGED: unchanged, DIFFERENCE: unchanged + mean_after - mean_before}
    if (ridge := _ridge(basis, before, after, known, queries)) is not None:
        predictions[RIDGE] = ridge
    return {name: basis.network.scaling.targets.undo(values).numpy() for name, values in predictions.items()}


def _values(
    fit: ConditionFit, entities: Codes, points: InputKeys, design: Float[Tensor, "row output latent"]
) -> Tensor:
    return matvec(design, fit.z[fit.find(entities)[0]]) + fit.residuals_by_cell(row_keys(entities, points))[0]


def _mean(fit: ConditionFit, entities: Codes, points: InputKeys, design: Float[Tensor, "row output latent"]) -> Tensor:
    residual, count = fit.residuals_by_input(points)
    return design @ fit.z[fit.find(entities)[0]].mean(dim=0) + residual * (count / len(fit.entities)).clamp(max=1)


def _ridge(
    basis: Basis, before: ConditionFit, after: ConditionFit, known: ConditionFit, queries: Records
) -> Tensor | None:
    """Ridge regression of (target - source) on the whole source curve, with the penalty chosen by leave-one-out."""
    from sklearn.linear_model import RidgeCV

    grid = np.unique(before.points)
    places = pd.Index(grid).get_indexer(queries.points())
    if len(grid) * basis.outputs > RIDGE_POINTS or (places < 0).any():
        return None

    def curves(fit: ConditionFit, entities: Codes) -> tuple[np.ndarray, np.ndarray]:
        values, counts = fit.measurements(row_keys(entities.repeat(len(grid)), np.tile(grid, len(entities))))
        values = basis.network.scaling.targets(values).double()
        return values.reshape(len(entities), -1).numpy(), counts.reshape(len(entities), -1).all(dim=1).numpy()

    shared = shared_entities(before, after)
    (sources, has_source), (targets, has_target) = curves(before, shared), curves(after, shared)
    (given, complete), usable = curves(known, known.entities), has_source & has_target
    if usable.sum() < RIDGE_ENTITIES or not complete.all():
        return None
    model = RidgeCV(PENALTIES).fit(sources[usable], (targets - sources)[usable])
    predicted = (given + model.predict(given).reshape(given.shape)).reshape(len(given), len(grid), -1)
    return torch.from_numpy(predicted[known.find(queries.entity)[0], places])
