"""Finds the cells of the entity × condition × input grid that were never measured."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from homm.errors import InputError
from homm.files.cells import MOST_ROWS
from homm.tables.records import Records, row_keys

SHARED_INPUTS = 0.1  # Tasks share a grid of inputs if the average task covers at least this fraction of it.


def holes(records: Records, entities: int, shape: tuple[int, ...]) -> Records:
    """If tasks share a grid of inputs, the holes are its empty cells. Otherwise they are each unmeasured task, at
    the inputs that its entity has elsewhere. Rows with an empty target are holes in both cases.
    """
    measured, conditions = records.measured(), math.prod(shape)
    points, tasks = records.points(), row_keys(measured.entity, measured.condition)
    grid = records[np.unique(points, return_index=True)[1]]
    shared = len(np.unique(_cells(measured))) >= SHARED_INPUTS * len(np.unique(tasks)) * len(grid)
    if not shared:
        grid = records[np.unique(row_keys(records.entity, points), return_index=True)[1]]
    size = conditions * len(grid) * (entities if shared else 1)
    if size > MOST_ROWS:
        raise InputError(
            f"The grid has {size:,} cells, over the limit of {MOST_ROWS:,}. Ask for those you need with predict."
        )
    if shared:
        grid = grid[np.tile(np.arange(len(grid)), entities)]
        grid = Records(np.arange(entities).repeat(len(grid) // entities), grid.condition, grid.x, grid.y)
    grid = grid[np.arange(len(grid)).repeat(conditions)]
    grid = Records(grid.entity, np.arange(len(grid)) % conditions, grid.x, np.full(len(grid), np.nan))
    if not shared:
        grid = grid[~pd.Index(row_keys(grid.entity, grid.condition)).isin(tasks)]
    grid += records[np.isnan(records.y)]
    cells = pd.Index(_cells(grid))
    grid = grid[~cells.duplicated() & ~cells.isin(_cells(measured))]
    return grid[np.lexsort((*grid.x.T[::-1], grid.condition, grid.entity))]


def _cells(records: Records) -> np.ndarray:
    return row_keys(records.entity, records.condition, records.points())
