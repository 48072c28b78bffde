"""What the fitted entities teach: each condition's sheet, and the links between conditions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from homm.tables.basis import Basis
from homm.tables.beliefs import Belief, Expectation
from homm.tables.links import LEAST_ENTITIES, Link, shared_entities
from homm.tables.records import Records
from homm.tables.sheets import Sheet

MOST_VISITED, MOST_PREPARED = 5000, 400
NEAREST_SOURCES = 12
POOLING_CONTEXTS = 3  # a column's change is tried beside the direct link when this many contexts show it


@dataclass(frozen=True)
class Change:
    """One condition column going from one level to another."""

    column: int
    before: int
    after: int


class Library:
    """Links are inferred when they are first needed, and kept. `prepared` are those that an earlier library saved."""

    def __init__(
        self, basis: Basis, records: Records, shape: tuple[int, ...], prepared: Mapping[str, Tensor] | None = None
    ) -> None:
        self.basis, self.shape, self.prepared = basis, shape, prepared or {}
        self.sheets = {condition: Sheet(basis, records[rows]) for condition, rows in records.by_condition().items()}
        self._strides = [int(np.prod(shape[column + 1 :])) for column in range(len(shape))]
        self._links: dict[tuple[int, int] | Change, Link] = {}
        self._contexts: dict[Change, list[tuple[int, int]]] = {}
        self._distances: dict[int, dict[int, float]] = {}

    def evidence(self, records: Records) -> dict[int, Sheet]:
        """Sheets of any entities, new ones too, which teach the library nothing."""
        groups = records.by_condition().items()
        return {condition: Sheet(self.basis, records[rows], self.expectation(condition)) for condition, rows in groups}

    def expectation(self, condition: int) -> Expectation:
        if condition in self.sheets:
            return self.sheets[condition].expected
        known = [sheet.expected for sheet in self.sheets.values()]
        means = torch.stack([own.belief.mean for own in known])
        within = torch.stack([own.belief.covariance for own in known]).mean(dim=0)
        belief = Belief(means.mean(dim=0), within + means.T.cov(correction=0))
        return Expectation(belief, float(np.mean([own.noise for own in known])))

    def sources(self, target: int) -> dict[int, float]:
        """The conditions that share entities with `target`, the most alike first, and how unlike each is."""
        if target not in self._distances:
            distances = {}
            for source, sheet in self.sheets.items() if target in self.sheets else ():
                own = self.sheets[target]
                if source != target and len(shared := shared_entities(sheet, own)) >= LEAST_ENTITIES:
                    differences = own.z[own.find(shared)[0]] - sheet.z[sheet.find(shared)[0]]
                    distances[source] = float(differences.var(dim=0).sum())
            self._distances[target] = dict(sorted(distances.items(), key=lambda item: item[1]))
        return self._distances[target]

    def change(self, source: int, target: int) -> Change | None:
        """The change between two conditions that differ in one column."""
        before, after = (np.array(np.unravel_index(condition, self.shape)) for condition in (source, target))
        (columns,) = np.nonzero(before != after)
        return Change(int(columns[0]), int(before[columns[0]]), int(after[columns[0]])) if len(columns) == 1 else None

    def contexts(self, change: Change) -> list[tuple[int, int]]:
        """The linked pairs of conditions that differ by this change."""
        if change not in self._contexts:
            stride, size = self._strides[change.column], self.shape[change.column]
            step = (change.after - change.before) * stride
            sources = [source for source in self.sheets if source // stride % size == change.before]
            self._contexts[change] = [
                (source, source + step) for source in sources if source in self.sources(source + step)
            ]
        return self._contexts[change]

    def link(self, key: tuple[int, int] | Change) -> Link:
        """The link of a (source, target) pair of conditions, or of a change over all its contexts."""
        if key not in self._links:
            pairs = self.contexts(key) if isinstance(key, Change) else [key]
            name = _name(key)
            solved = (
                (self.prepared[f"{name} mapping"], self.prepared[f"{name} errors"])
                if f"{name} errors" in self.prepared
                else None
            )
            self._links[key] = Link(
                self.basis, [(self.sheets[source], self.sheets[target]) for source, target in pairs], solved
            )
        return self._links[key]

    def links(self, source: int, target: int) -> list[tuple[Link, int]]:
        """The direct link, and the pooled one if there is one; each with this pair's place among its contexts."""
        links = [(self.link((source, target)), 0)]
        change = self.change(source, target)
        if change is not None and len(contexts := self.contexts(change)) >= POOLING_CONTEXTS:
            links.append((self.link(change), contexts.index((source, target))))
        return links

    def prepare(self) -> dict[str, Tensor]:
        """Infer the links that are likeliest to be needed, so that predictions need not wait for them."""
        for target in list(self.sheets)[:MOST_PREPARED]:
            for source in list(self.sources(target))[: min(NEAREST_SOURCES, MOST_PREPARED // len(self.sheets))]:
                self.links(source, target)
        parts = ("mapping", "errors")
        return {
            f"{_name(key)} {part}": own
            for key, link in self._links.items()
            for part, own in zip(parts, link.solved, strict=True)
        }

    def routes(self, target: int) -> dict[int, list[int]]:
        """For each condition that can reach `target`, the conditions along a shortest way there."""
        routes, frontier = {target: [target]}, [target]
        while frontier and len(routes) < MOST_VISITED:
            reached: dict[int, list[int]] = defaultdict(list)
            for condition in frontier:
                for source in self._neighbours(condition, routes):
                    reached[source] = reached[source] or [source, *routes[condition]]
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


def _name(key: tuple[int, int] | Change) -> str:
    return f"link {key.before}>{key.after} in {key.column}" if isinstance(key, Change) else f"link {key[0]}>{key[1]}"
