"""The graph whose nodes are the fitted conditions, and whose edges are the mappings between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from homm.tables.basis import Basis
from homm.tables.conditions import ConditionFit, Fits
from homm.tables.gaussians import ConditionPrior, Gaussian
from homm.tables.mappings import LEAST_ENTITIES, ConditionMapping, shared_entities
from homm.tables.records import Records

MOST_VISITED, MOST_PRECOMPUTED = 5000, 400
NEAREST_SOURCES = 12
POOLING_CONTEXTS = 3  # A change gets a pooled mapping as well when it is seen in this many contexts.


@dataclass(frozen=True)
class Change:
    """One condition column going from one level to another."""

    column: int
    before: int
    after: int


class ConditionGraph:
    """A mapping is inferred when it is first needed, and cached. `saved` holds those that `precompute` returned."""

    def __init__(
        self, basis: Basis, records: Records, shape: tuple[int, ...], saved: Mapping[str, Tensor] | None = None
    ) -> None:
        self.basis, self.shape, self.saved = basis, shape, saved or {}
        self.fits = {
            condition: ConditionFit(basis, records[rows]) for condition, rows in records.by_condition().items()
        }
        self._strides = [int(np.prod(shape[column + 1 :])) for column in range(len(shape))]
        self._mappings: dict[tuple[int, int] | Change, ConditionMapping] = {}
        self._contexts: dict[Change, list[tuple[int, int]]] = {}
        self._distances: dict[int, dict[int, float]] = {}

    def evidence(self, records: Records) -> Fits:
        """Fits these rows, of any entities, under the graph's priors. The priors and mappings do not change."""
        groups = records.by_condition().items()
        return {condition: ConditionFit(self.basis, records[rows], self.prior(condition)) for condition, rows in groups}

    def prior(self, condition: int) -> ConditionPrior:
        """A condition that was never measured gets the mean and covariance of the mixture of the others' priors."""
        if condition in self.fits:
            return self.fits[condition].prior
        priors = [fit.prior for fit in self.fits.values()]
        means = torch.stack([prior.gaussian.mean for prior in priors])
        within = torch.stack([prior.gaussian.covariance for prior in priors]).mean(dim=0)
        mixture = Gaussian(means.mean(dim=0), within + means.T.cov(correction=0))
        return ConditionPrior(mixture, float(np.mean([prior.noise_variance for prior in priors])))

    def sources(self, target: int) -> dict[int, float]:
        """The conditions that share entities with `target`, nearest first by the variance of the embeddings' change."""
        if target not in self._distances:
            distances = {}
            for source, fit in self.fits.items() if target in self.fits else ():
                target_fit = self.fits[target]
                if source != target and len(shared := shared_entities(fit, target_fit)) >= LEAST_ENTITIES:
                    differences = target_fit.z[target_fit.find(shared)[0]] - fit.z[fit.find(shared)[0]]
                    distances[source] = float(differences.var(dim=0).sum())
            self._distances[target] = dict(sorted(distances.items(), key=lambda item: item[1]))
        return self._distances[target]

    def change(self, source: int, target: int) -> Change | None:
        """The change between two conditions that differ in one column."""
        before, after = (np.array(np.unravel_index(condition, self.shape)) for condition in (source, target))
        (columns,) = np.nonzero(before != after)
        return Change(int(columns[0]), int(before[columns[0]]), int(after[columns[0]])) if len(columns) == 1 else None

    def contexts(self, change: Change) -> list[tuple[int, int]]:
        """The (source, target) pairs of conditions that differ by this change and share entities."""
        if change not in self._contexts:
            stride, size = self._strides[change.column], self.shape[change.column]
            step = (change.after - change.before) * stride
            sources = [source for source in self.fits if source // stride % size == change.before]
            self._contexts[change] = [
                (source, source + step) for source in sources if source in self.sources(source + step)
            ]
        return self._contexts[change]

    def mapping(self, key: tuple[int, int] | Change) -> ConditionMapping:
        """The mapping of a (source, target) pair of conditions, or that of a change, pooled over all its contexts."""
        if key not in self._mappings:
            pairs = self.contexts(key) if isinstance(key, Change) else [key]
            contexts = [(self.fits[source], self.fits[target]) for source, target in pairs]
            embedding_name, errors_name = _saved_names(key)
            solved = (self.saved[embedding_name], self.saved[errors_name]) if errors_name in self.saved else None
            self._mappings[key] = ConditionMapping(self.basis, contexts, solved)
        return self._mappings[key]

    def mappings(self, source: int, target: int) -> list[tuple[ConditionMapping, int]]:
        """The direct mapping, and the pooled one if there is one, each with this pair's index among its contexts."""
        mappings = [(self.mapping((source, target)), 0)]
        change = self.change(source, target)
        if change is not None and len(contexts := self.contexts(change)) >= POOLING_CONTEXTS:
            mappings.append((self.mapping(change), contexts.index((source, target))))
        return mappings

    def precompute(self) -> dict[str, Tensor]:
        """Infers the mappings that predictions are likeliest to need, and returns their tensors for saving."""
        for target in list(self.fits)[:MOST_PRECOMPUTED]:
            for source in list(self.sources(target))[: min(NEAREST_SOURCES, MOST_PRECOMPUTED // len(self.fits))]:
                self.mappings(source, target)
        return {
            name: tensor
            for key, mapping in self._mappings.items()
            for name, tensor in zip(_saved_names(key), mapping.solved, strict=True)
        }

    def routes(self, target: int) -> dict[int, list[int]]:
        """For each condition that can reach `target`, a shortest path there, by breadth-first search."""
        routes, frontier = {target: [target]}, [target]
        while frontier and len(routes) < MOST_VISITED:
            reached: dict[int, list[int]] = {}
            for condition in frontier:
                for source in self._neighbours(condition, routes):
                    reached.setdefault(source, [source, *routes[condition]])
            routes |= reached
            frontier = list(reached)
        del routes[target]
        return routes

    def _neighbours(self, target: int, visited: dict[int, list[int]]) -> list[int]:
        neighbours = [source for source in self.sources(target) if source not in visited]
        for column, (stride, size) in enumerate(zip(self._strides, self.shape, strict=True)):
            after = target // stride % size
            for before in range(size):
                source = target + (before - after) * stride
                if source not in visited and source not in neighbours and self.contexts(Change(column, before, after)):
                    neighbours.append(source)
        return neighbours


def _saved_names(key: tuple[int, int] | Change) -> tuple[str, str]:
    name = f"{key.before}>{key.after} in {key.column}" if isinstance(key, Change) else f"{key[0]}>{key[1]}"
    return f"link {name} mapping", f"link {name} errors"
