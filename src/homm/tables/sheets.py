"""A sheet is all the tasks of one condition: their rows, and their embeddings."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int, UInt64
from torch import Tensor

from homm.data.padding import chunks, pad
from homm.tables.basis import Basis
from homm.tables.beliefs import Belief, Expectation, Matrices, estimate, trace
from homm.tables.records import Codes, Records, row_keys

Points = UInt64[np.ndarray, " row"]
MANY_TASKS, MOST_KNOWN = 30, 500


class Lookup:
    """The mean value and the number of rows at each key."""

    def __init__(self, keys: Points, values: Float[Tensor, "row output"]) -> None:
        codes, distinct = pd.factorize(keys)
        self.index = pd.Index(distinct)
        # The extra last row is for keys that are absent.
        self.counts = torch.bincount(torch.from_numpy(codes), minlength=len(distinct) + 1).unsqueeze(-1)
        self.sums = values.new_zeros(len(self.counts), values.shape[1]).index_add_(0, torch.from_numpy(codes), values)

    def __call__(self, keys: Points) -> tuple[Float[Tensor, "row output"], Int[Tensor, "row 1"]]:
        found = torch.from_numpy(self.index.get_indexer(keys))
        return self.sums[found] / self.counts[found].clamp(min=1), self.counts[found]


class Sheet:
    """Without an `expected`, the sheet estimates its own from its tasks."""

    def __init__(self, basis: Basis, records: Records, expected: Expectation | None = None) -> None:
        self.records = records[np.argsort(records.entity, kind="stable")]
        self.entities, starts, self.task, counts = np.unique(
            self.records.entity, return_index=True, return_inverse=True, return_counts=True
        )
        self.counts = torch.from_numpy(counts)
        self._targets = basis.targets(self.records.y)
        y = basis.network.scaling.targets(self._targets).double()
        design = basis.design(self.records.x)
        self.gram, self.moments, squares = _sums(design, y, starts)
        general = basis.network.basic.prior
        assert general is not None
        self.expected = expected or estimate(general, self.gram, self.moments, squares, y.numel())
        belief = self.expected.belief.updated(self.gram, self.moments, self.expected.noise)
        self.z, self.doubt, self.uncertainty = belief.mean.float(), trace(belief.covariance), belief.covariance.mean(0)
        if expected is None and self.well_known.sum() >= MANY_TASKS:
            self.expected = replace(
                self.expected, known=belief.mean[self.well_known][:MOST_KNOWN], usual_doubt=float(self.doubt.median())
            )
        sparse = torch.nonzero(self.doubt > 2 * self.expected.usual_doubt).squeeze(1)
        if self.expected.known is not None and len(sparse):
            for tasks in sparse.split(256):
                prior = self.expected.near(self.gram[tasks], Belief(belief.mean[tasks], belief.covariance[tasks]))
                self.z[tasks] = prior.updated(self.gram[tasks], self.moments[tasks], self.expected.noise).mean.float()
        self.residuals = y - (design @ self.z[self.task].unsqueeze(-1)).squeeze(-1)

    def find(self, entities: Codes) -> tuple[Codes, Bool[np.ndarray, " row"]]:
        """Each entity's position here, or any valid position if it is absent; and whether it is present."""
        positions = np.searchsorted(self.entities, entities).clip(max=len(self.entities) - 1)
        return positions, self.entities[positions] == entities

    @cached_property
    def points(self) -> Points:
        return self.records.points()

    @cached_property
    def measurements(self) -> Lookup:
        """In the user's units, unlike everything else here."""
        return Lookup(row_keys(self.records.entity, self.points), self._targets)

    @cached_property
    def leftovers(self) -> Lookup:
        """What the basis misses of each measurement."""
        return Lookup(row_keys(self.records.entity, self.points), self.residuals)

    @cached_property
    def common_leftovers(self) -> Lookup:
        return Lookup(self.points, self.residuals)

    @cached_property
    def well_known(self) -> Bool[np.ndarray, " task"]:
        """The tasks with enough rows to be examples of a mapping."""
        return (self.doubt <= max(3 * self.doubt.median(), trace(self.expected.belief.covariance) / 20)).numpy()

    @cached_property
    def roughness(self) -> Float[Tensor, " task"]:
        """Each task's noise as a multiple of the usual, drawn towards 1 where it has few rows."""
        squares = torch.zeros(len(self.entities), dtype=torch.float64)
        squares.index_add_(0, torch.from_numpy(self.task), self.residuals.square().mean(dim=-1))
        spare = (self.counts - self.z.shape[-1] / 2).clamp(min=0)
        return (spare * squares / self.counts / self.expected.noise + 10) / (spare + 10)


def _sums(
    design: Float[Tensor, "row output latent"], y: Float[Tensor, "row output"], starts: Codes
) -> tuple[Matrices, Float[Tensor, "task latent"], Float[Tensor, " task"]]:
    """All that the embeddings depend on: each task's products of design and target."""
    joined = torch.cat([design, y.unsqueeze(-1).float()], dim=-1).flatten(0, 1)
    products = torch.empty(len(starts), joined.shape[1], joined.shape[1], dtype=torch.float64)
    lengths = np.diff(starts, append=len(y)) * y.shape[1]
    rows = joined.split(lengths.tolist())
    for positions in chunks(lengths):
        padded = pad(torch.cat([rows[position] for position in positions]), lengths[positions])[0].double()
        products[positions] = padded.mT @ padded
    return products[:, :-1, :-1], products[:, :-1, -1], products[:, -1, -1]
