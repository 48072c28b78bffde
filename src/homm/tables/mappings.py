"""A meta-mapping between conditions, its two baselines, and the leave-one-out errors by which they are combined."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from homm.tables.basis import Basis
from homm.tables.conditions import ConditionFit
from homm.tables.records import Codes

MOST_PAIRS = 3000
LEAST_ENTITIES = 2
Errors = Float[Tensor, "candidate entity latent"]
Solved = tuple[Float[Tensor, " embedding"], Float[Tensor, "entity pair latent"]]
"""A mapping's embedding and its leave-one-out errors. These are costly to compute, so a run saves them."""


def shared_entities(source: ConditionFit, target: ConditionFit) -> Codes:
    return np.intersect1d(
        source.entities[source.well_measured], target.entities[target.well_measured], assume_unique=True
    )


class ConditionMapping:
    """Learned from the entities that were measured on both sides of one or more (source, target) pairs, its contexts.

    It offers three candidates for a target embedding: the source mapped, the source plus the mean difference, and
    the source unchanged. `errors` holds each candidate's error on each entity, when that entity is left out.
    """

    def __init__(
        self, basis: Basis, contexts: Sequence[tuple[ConditionFit, ConditionFit]], solved: Solved | None = None
    ) -> None:
        self.basis = basis
        shared = [shared_entities(*fits) for fits in contexts]
        entities = np.unique(np.concatenate(shared))
        self.entities = np.sort(np.random.default_rng(0).permutation(entities)[: max(MOST_PAIRS // len(contexts), 50)])
        self.mask = torch.from_numpy(np.column_stack([np.isin(self.entities, codes) for codes in shared]))
        sources, targets = (
            torch.stack([fit.z[fit.find(self.entities)[0]] for fit in side], dim=1)
            for side in zip(*contexts, strict=True)
        )
        self.solved = self.embedding, mapped = solved or basis.infer_mapping(sources, targets, self.mask)
        differences = (targets - sources) * self.mask.unsqueeze(-1)
        self.shift = differences.sum(dim=(0, 1)) / self.mask.sum()
        shifted = (differences - leave_one_out_mean(differences, self.mask)) * self.mask.unsqueeze(-1)
        self.errors = torch.stack([mapped, shifted, differences])

    @torch.no_grad()
    def candidates(self, z: Float[Tensor, "task latent"]) -> Float[Tensor, "candidate task latent"]:
        return torch.stack([self.basis.network.apply_mapping(self.embedding, z), z + self.shift, z])

    def errors_of(self, entities: Codes, context: int = 0) -> tuple[Errors, Bool[Tensor, " entity"]]:
        """The candidates' errors on the given entities, and which of those entities the mapping was learned from."""
        positions = np.searchsorted(self.entities, entities).clip(max=len(self.entities) - 1)
        present = torch.from_numpy(self.entities[positions] == entities) & self.mask[positions, context]
        return self.errors[:, positions, context] * present.unsqueeze(-1), present


def leave_one_out_mean(
    values: Float[Tensor, "entity pair latent"], mask: Bool[Tensor, "entity pair"]
) -> Float[Tensor, "entity 1 latent"]:
    """For each entity, the mean of the others' values. Masked values must be zero."""
    sums, counts = values.sum(dim=1, keepdim=True), mask.sum(dim=1)[:, None, None]
    return (sums.sum(dim=0) - sums) / (counts.sum() - counts).clamp(min=1)


def minimum_variance_weights(
    products: Float[Tensor, "*task candidate candidate"],
    usable: Bool[Tensor, "*task candidate"],
    entities: int | Int[Tensor, " candidate"],
) -> Float[Tensor, "*task candidate"]:
    """The minimum-variance combination of the usable candidates: w ∝ (C + diag(C)/n)⁻¹1, scaled to sum to 1.

    C is `products`, the mean products of the candidates' errors on n `entities`. With few entities, the diagonal
    term shrinks the result towards inverse-variance weights.
    """
    diagonal = products.diagonal(dim1=-2, dim2=-1)
    regularised = products * (usable.unsqueeze(-1) & usable.unsqueeze(-2)) + torch.diag_embed(
        diagonal / entities + 1e-12
    )
    weights = torch.linalg.solve(regularised, usable.to(regularised).unsqueeze(-1)).squeeze(-1)
    return weights / weights.sum(dim=-1, keepdim=True)
