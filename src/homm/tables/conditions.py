"""The fit of one condition: its tasks' rows, embeddings and residuals."""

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
from homm.tables.gaussians import ConditionPrior, Gaussian, Matrices, fit_prior, matvec, trace
from homm.tables.records import Codes, Records, row_keys

InputKeys = UInt64[np.ndarray, " row"]
MIN_REFERENCES, MAX_REFERENCES = 30, 500


class GroupMeans:
    """The mean value and the number of rows at each key."""

    def __init__(self, keys: InputKeys, values: Float[Tensor, "row output"]) -> None:
        codes, distinct = pd.factorize(keys)
        self.index = pd.Index(distinct)
        # The extra last row is for keys that are absent.
        self.counts = torch.bincount(torch.from_numpy(codes), minlength=len(distinct) + 1).unsqueeze(-1)
        self.sums = values.new_zeros(len(self.counts), values.shape[1]).index_add_(0, torch.from_numpy(codes), values)

    def __call__(self, keys: InputKeys) -> tuple[Float[Tensor, "row output"], Int[Tensor, "row 1"]]:
        found = torch.from_numpy(self.index.get_indexer(keys))
        return self.sums[found] / self.counts[found].clamp(min=1), self.counts[found]


class ConditionFit:
    """Embeds each task of one condition as its posterior mean `z`. If no `prior` is given, one is fitted to them.

    `total_variance` is the trace of each task's posterior covariance.
    """

    def __init__(self, basis: Basis, records: Records, prior: ConditionPrior | None = None) -> None:
        self.records = records[np.argsort(records.entity, kind="stable")]
        self.entities, starts, self.task, counts = np.unique(
            self.records.entity, return_index=True, return_inverse=True, return_counts=True
        )
        self.counts = torch.from_numpy(counts)
        self._targets = basis.targets(self.records.y)
        y = basis.network.scaling.targets(self._targets).double()
        design = basis.design(self.records.x)
        self.gram, self.moments, squares = _sufficient_statistics(design, y, starts)
        assert basis.network.basic.prior is not None
        self.prior = prior or fit_prior(basis.network.basic.prior, self.gram, self.moments, squares, y.numel())
        posterior = self.posterior(self.prior.gaussian, slice(None))
        self.z, self.total_variance = posterior.mean.float(), trace(posterior.covariance)
        self.mean_covariance = posterior.covariance.mean(0)
        if prior is None and self.well_measured.sum() >= MIN_REFERENCES:
            references, median = (
                posterior.mean[self.well_measured][:MAX_REFERENCES],
                float(self.total_variance.median()),
            )
            self.prior = replace(self.prior, reference_tasks=references, median_variance=median)
        # A task with few rows is embedded again, under a prior from the reference tasks that resemble it.
        sparse = torch.nonzero(self.total_variance > 2 * self.prior.median_variance).squeeze(1)
        if self.prior.reference_tasks is not None and len(sparse):
            for tasks in sparse.split(256):
                self.z[tasks] = self.posterior(self.prior.local(self.gram[tasks], posterior[tasks]), tasks).mean.float()
        self.residuals = y - matvec(design, self.z[self.task])

    def posterior(self, prior: Gaussian, tasks: Tensor | Codes | slice) -> Gaussian:
        return prior.posterior(self.gram[tasks], self.moments[tasks], self.prior.noise_variance)

    def find(self, entities: Codes) -> tuple[Codes, Bool[np.ndarray, " row"]]:
        """Each entity's position here, or any valid position if it is absent; and whether it is present."""
        positions = np.searchsorted(self.entities, entities).clip(max=len(self.entities) - 1)
        return positions, self.entities[positions] == entities

    @cached_property
    def points(self) -> InputKeys:
        return self.records.points()

    @cached_property
    def measurements(self) -> GroupMeans:
        """The targets by (entity, input). They are in the user's units, while everything else here is standardised."""
        return GroupMeans(row_keys(self.records.entity, self.points), self._targets)

    @cached_property
    def residuals_by_cell(self) -> GroupMeans:
        """A cell is one entity at one input."""
        return GroupMeans(row_keys(self.records.entity, self.points), self.residuals)

    @cached_property
    def residuals_by_input(self) -> GroupMeans:
        return GroupMeans(self.points, self.residuals)

    @cached_property
    def well_measured(self) -> Bool[np.ndarray, " task"]:
        """The tasks with enough rows to be examples of a mapping."""
        limit = max(3 * self.total_variance.median(), trace(self.prior.gaussian.covariance) / 20)
        return (self.total_variance <= limit).numpy()

    @cached_property
    def noise_ratio(self) -> Float[Tensor, " task"]:
        """Each task's noise variance divided by the condition's, shrunk towards 1 where the task has few rows."""
        squares = torch.zeros(len(self.entities), dtype=torch.float64)
        squares.index_add_(0, torch.from_numpy(self.task), self.residuals.square().mean(dim=-1))
        degrees_of_freedom = (self.counts - self.z.shape[-1] / 2).clamp(min=0)
        return (degrees_of_freedom * squares / self.counts / self.prior.noise_variance + 10) / (degrees_of_freedom + 10)


Fits = dict[int, ConditionFit]


def _sufficient_statistics(
    design: Float[Tensor, "row output latent"], y: Float[Tensor, "row output"], starts: Codes
) -> tuple[Matrices, Float[Tensor, "task latent"], Float[Tensor, " task"]]:
    """Each task's XᵀX, Xᵀy and yᵀy. Its rows begin at its entry in `starts`."""
    joined = torch.cat([design, y.unsqueeze(-1).float()], dim=-1).flatten(0, 1)
    products = torch.empty(len(starts), joined.shape[1], joined.shape[1], dtype=torch.float64)
    lengths = np.diff(starts, append=len(y)) * y.shape[1]
    rows = joined.split(lengths.tolist())
    for positions in chunks(lengths):
        padded = pad(torch.cat([rows[position] for position in positions]), lengths[positions])[0].double()
        products[positions] = padded.mT @ padded
    return products[:, :-1, :-1], products[:, :-1, -1], products[:, -1, -1]
