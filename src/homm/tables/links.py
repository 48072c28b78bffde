"""A link is a meta-mapping between conditions, with its plain rivals and how well each predicts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from homm.tables.basis import Basis
from homm.tables.records import Codes
from homm.tables.sheets import Sheet

MOST_PAIRS = 3000
LEAST_ENTITIES = 2
Errors = Float[Tensor, "candidate entity latent"]
Solved = tuple[Float[Tensor, " embedding"], Float[Tensor, "entity pair latent"]]
"""The costly part of a link: the mapping, and its errors."""


def shared_entities(source: Sheet, target: Sheet) -> Codes:
    return np.intersect1d(source.entities[source.well_known], target.entities[target.well_known], assume_unique=True)


class Link:
    """Learned from the entities that have both sides, in one pair of conditions or in several alike.

    Its candidates for a target task are the source mapped, shifted by the mean difference, and unchanged.
    `errors` are theirs on each entity when that entity is left out.
    """

    def __init__(self, basis: Basis, contexts: Sequence[tuple[Sheet, Sheet]], solved: Solved | None = None) -> None:
        self.basis = basis
        shared = [shared_entities(*sheets) for sheets in contexts]
        entities = np.unique(np.concatenate(shared))
        self.entities = np.sort(np.random.default_rng(0).permutation(entities)[: max(MOST_PAIRS // len(contexts), 50)])
        self.mask = torch.from_numpy(np.column_stack([np.isin(self.entities, own) for own in shared]))
        sources, targets = (
            torch.stack([sheet.z[sheet.find(self.entities)[0]] for sheet in side], dim=1)
            for side in zip(*contexts, strict=True)
        )
        self.solved = self.mapping, mapped = solved or basis.infer_mapping(sources, targets, self.mask)
        differences = (targets - sources) * self.mask.unsqueeze(-1)
        self.shift = differences.sum(dim=(0, 1)) / self.mask.sum()
        shifted = (differences - left_out_mean(differences, self.mask)) * self.mask.unsqueeze(-1)
        self.errors = torch.stack([mapped, shifted, differences])

    @torch.no_grad()
    def candidates(self, z: Float[Tensor, "task latent"]) -> Float[Tensor, "candidate task latent"]:
        return torch.stack([self.basis.network.apply_mapping(self.mapping, z), z + self.shift, z])

    def errors_of(self, entities: Codes, context: int = 0) -> tuple[Errors, Bool[Tensor, " entity"]]:
        """The candidates' errors on the given entities, and which of them this link has."""
        positions = np.searchsorted(self.entities, entities).clip(max=len(self.entities) - 1)
        present = torch.from_numpy(self.entities[positions] == entities) & self.mask[positions, context]
        return self.errors[:, positions, context] * present.unsqueeze(-1), present


def left_out_mean(
    values: Float[Tensor, "entity pair latent"], mask: Bool[Tensor, "entity pair"]
) -> Float[Tensor, "entity 1 latent"]:
    """For each entity, the mean of the others' values. Masked values must be zero."""
    own, counts = values.sum(dim=1, keepdim=True), mask.sum(dim=1)[:, None, None]
    return (own.sum(dim=0) - own) / (counts.sum() - counts).clamp(min=1)


def blend(
    products: Float[Tensor, "*task candidate candidate"],
    usable: Bool[Tensor, "*task candidate"],
    entities: int | Int[Tensor, " candidate"],
) -> Float[Tensor, "*task candidate"]:
    """The weights, summing to 1, that minimise the error of a mix of the usable candidates.

    `products` are the mean products of their errors. The fewer the entities behind those, the nearer
    the weights stay to plain inverse-variance ones.
    """
    diagonal = products.diagonal(dim1=-2, dim2=-1)
    steadied = products * (usable.unsqueeze(-1) & usable.unsqueeze(-2)) + torch.diag_embed(diagonal / entities + 1e-12)
    weights = torch.linalg.solve(steadied, usable.to(steadied).unsqueeze(-1)).squeeze(-1)
    return weights / weights.sum(dim=-1, keepdim=True)
