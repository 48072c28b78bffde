"""Estimates of rows, from all that is known of their entities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from homm.data.padding import CHUNK_ROWS
from homm.tables.beliefs import Belief
from homm.tables.leftovers import carry
from homm.tables.library import Library
from homm.tables.records import Codes, Records, row_keys
from homm.tables.schema import Schema
from homm.tables.sheets import Sheet
from homm.tables.transfer import Transfer, transfer

MEASURED, UNANSWERED = "measured", "unanswered: "


@dataclass(frozen=True)
class Estimates:
    """In the user's units, with one output a class. NaN where `methods` says that a row is unanswered."""

    mean: Float[np.ndarray, "row output"]
    deviation: Float[np.ndarray, " row"]
    """The standard deviation, before calibration."""
    methods: np.ndarray


def estimate(library: Library, schema: Schema, evidence: dict[int, Sheet], queries: Records) -> Estimates:
    mean, variance = torch.empty(len(queries), schema.outputs).double(), torch.empty(len(queries)).double()
    methods = np.empty(len(queries), dtype=object)
    for condition, rows in queries.by_condition().items():
        asked = queries[rows]
        if condition in evidence:
            values, counts = evidence[condition].measurements(row_keys(asked.entity, asked.points()))
            measured = (counts > 0).squeeze(-1).numpy()
            mean[rows], variance[rows], methods[rows] = values, evidence[condition].expected.noise, MEASURED
            rows, asked = rows[~measured], asked[~measured]
        if len(rows):
            mean[rows], variance[rows], methods[rows] = _condition(library, schema, evidence, condition, asked)
    return Estimates(mean.numpy(), (variance.sqrt() * library.basis.network.scaling.targets.scale[0]).numpy(), methods)


def _condition(
    library: Library, schema: Schema, evidence: dict[int, Sheet], target: int, asked: Records
) -> tuple[Float[Tensor, "row output"], Float[Tensor, " row"], np.ndarray]:
    entities, task = np.unique(asked.entity, return_inverse=True)
    moved = transfer(library, evidence, target, entities)
    belief, own_rows = moved.belief, np.zeros(len(entities), dtype=int)
    roughness = _roughness(evidence, moved, entities)
    belief.covariance.mul_(roughness[:, None, None])
    if target in evidence:
        sheet = evidence[target]
        positions, has = sheet.find(entities)
        before, positions = Belief(belief.mean[has], belief.covariance[has]), positions[has]
        after = before.updated(sheet.gram[positions], sheet.moments[positions], sheet.expected.noise)
        belief.mean[has], belief.covariance[has], own_rows[has] = after.mean, after.covariance, sheet.counts[positions]

    direct = [
        index for index, route in enumerate(moved.routes) if len(route) == 2 and route[0] in library.sources(target)
    ]
    sources = [moved.routes[index][0] for index in direct]
    mean, variance = carry(
        library, evidence, target, sources, moved.used[:, direct], task, asked.entity, asked.points()
    )
    mean, variance = mean.double(), variance.double() * roughness[task]
    for rows in np.split(np.arange(len(asked)), range(CHUNK_ROWS, len(asked), CHUNK_ROWS)):
        design = library.basis.design(asked.x[rows])
        mean[rows] += (design.double() @ belief.mean[task[rows]].unsqueeze(-1)).squeeze(-1)
        variance[rows] += (
            ((design @ belief.covariance.float()[task[rows]]) * design).sum(dim=-1).mean(dim=-1).clamp(min=0)
        )

    mean = library.basis.network.scaling.targets.undo(mean)
    if schema.target.low >= 0:  # a count stays a count, and classes have probabilities
        mean = mean.clamp(min=0)
    if schema.target.categories is not None:
        mean = mean / mean.sum(dim=-1, keepdim=True).clamp(min=1e-12)
    unanswered = (~moved.used.any(axis=1) & (own_rows == 0))[task]
    mean[unanswered], variance[unanswered] = torch.nan, torch.nan
    kinds, kind = np.unique(np.column_stack([moved.used, own_rows]), axis=0, return_inverse=True)
    methods = np.array(
        [_method(library, schema, target, moved.routes, own[:-1] > 0, int(own[-1])) for own in kinds], dtype=object
    )
    return mean, variance, methods[kind.ravel()[task]]


def _roughness(evidence: dict[int, Sheet], moved: Transfer, entities: Codes) -> Float[Tensor, " entity"]:
    """An entity that is noisy where it is known is somewhat harder to predict elsewhere too."""
    logs = torch.zeros(moved.used.shape, dtype=torch.float64)
    for index, (source, *_) in enumerate(moved.routes):
        logs[:, index] = evidence[source].roughness[evidence[source].find(entities)[0]].log()
    used = torch.from_numpy(moved.used)
    return ((logs * used).sum(dim=1) / used.sum(dim=1).clamp(min=1) / 2).exp()


def _method(
    library: Library,
    schema: Schema,
    target: int,
    routes: list[list[int]],
    used: Bool[np.ndarray, " route"],
    own_rows: int,
) -> str:
    taken = [route for route, use in zip(routes, used, strict=True) if use]
    parts = [f"{own_rows} own row{'s' * (own_rows > 1)}"] if own_rows else []
    if taken:
        ways = [" → ".join(schema.describe(condition) for condition in route[:-1]) for route in taken[:3]]
        more = f" and {len(taken) - 3} more" if len(taken) > 3 else ""
        direct = taken[0][0] in library.sources(target)
        verb = "mapped" if direct else "chained" if len(taken[0]) > 2 else "mapped by analogy"
        parts.append(f"{verb} from {'; '.join(ways)}{more}")
    return (
        ", and ".join(parts)
        or f"{UNANSWERED}no mapping leads from this entity's conditions to {schema.describe(target)}"
    )
