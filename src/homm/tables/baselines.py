"""The simple ways to predict one condition from another, which a table model has to beat."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from homm.tables.basis import Basis
from homm.tables.library import Library
from homm.tables.links import shared_entities
from homm.tables.records import Codes, Records, row_keys
from homm.tables.sheets import Points, Sheet

MEAN, UNCHANGED, DIFFERENCE, RIDGE = "Mean target", "Source unchanged", "Source + mean difference", "Ridge"
RIDGE_POINTS, RIDGE_ENTITIES = 1000, 5
PENALTIES = np.logspace(-3, 5, 25)


def baselines(library: Library, known: Sheet, source: int, target: int, asked: Records) -> dict[str, np.ndarray]:
    """Predictions of `asked` from `known`, the same entities in the source condition, in the user's units.

    Where a curve was not measured at an input, its fitted value stands in. Ridge needs a complete grid.
    """
    basis, before, after = library.basis, library.sheets[source], library.sheets[target]
    points, design = asked.points(), basis.design(asked.x)
    shared = shared_entities(before, after)
    unchanged = _values(known, asked.entity, points, design)
    mean_before, mean_after = (_mean(sheet, shared, points, design) for sheet in (before, after))
    guesses = {MEAN: mean_after, UNCHANGED: unchanged, DIFFERENCE: unchanged + mean_after - mean_before}
    if (ridge := _ridge(basis, before, after, known, asked)) is not None:
        guesses[RIDGE] = ridge
    return {name: basis.network.scaling.targets.undo(guess).numpy() for name, guess in guesses.items()}


def _values(sheet: Sheet, entities: Codes, points: Points, design: Float[Tensor, "row output latent"]) -> Tensor:
    fitted = (design @ sheet.z[sheet.find(entities)[0]].unsqueeze(-1)).squeeze(-1)
    return fitted + sheet.leftovers(row_keys(entities, points))[0]


def _mean(sheet: Sheet, entities: Codes, points: Points, design: Float[Tensor, "row output latent"]) -> Tensor:
    leftover, count = sheet.common_leftovers(points)
    return design @ sheet.z[sheet.find(entities)[0]].mean(dim=0) + leftover * (count / len(sheet.entities)).clamp(max=1)


def _ridge(basis: Basis, before: Sheet, after: Sheet, known: Sheet, asked: Records) -> Tensor | None:
    """A linear map from the whole source curve to the difference, its penalty chosen by leaving one out."""
    from sklearn.linear_model import RidgeCV

    grid = np.unique(before.points)
    places = pd.Index(grid).get_indexer(asked.points())
    if len(grid) * basis.outputs > RIDGE_POINTS or (places < 0).any():
        return None

    def curves(sheet: Sheet, entities: Codes) -> tuple[np.ndarray, np.ndarray]:
        values, counts = sheet.measurements(row_keys(entities.repeat(len(grid)), np.tile(grid, len(entities))))
        values = basis.network.scaling.targets(values).double()
        return values.reshape(len(entities), -1).numpy(), counts.reshape(len(entities), -1).all(dim=1).numpy()

    shared = shared_entities(before, after)
    (sources, has_source), (targets, has_target) = curves(before, shared), curves(after, shared)
    (given, complete), shown = curves(known, known.entities), has_source & has_target
    if shown.sum() < RIDGE_ENTITIES or not complete.all():
        return None
    model = RidgeCV(PENALTIES).fit(sources[shown], (targets - sources)[shown])
    predicted = (given + model.predict(given).reshape(given.shape)).reshape(len(given), len(grid), -1)
    return torch.from_numpy(predicted[known.find(asked.entity)[0], places])
