"""Predicts rows, from all the measurements of their entities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from homm.data.padding import CHUNK_ROWS
from homm.tables.conditions import Fits
from homm.tables.gaussians import matvec
from homm.tables.graph import ConditionGraph
from homm.tables.records import Codes, Records, row_keys
from homm.tables.residuals import predict_residuals
from homm.tables.schema import Schema
from homm.tables.transfer import Used, transfer

MEASURED, UNANSWERED = "measured", "unanswered: "


@dataclass(frozen=True)
class Predictions:
    """In the user's units, with one output a class. NaN where `methods` says that a row is unanswered."""

    mean: Float[np.ndarray, "row output"]
    std: Float[np.ndarray, " row"]
    """The standard deviation, before calibration."""
    methods: np.ndarray


def predict(graph: ConditionGraph, schema: Schema, evidence: Fits, records: Records) -> Predictions:
    """`evidence` has the fit of the entities' measured rows in each condition. A measured cell is returned as it is."""
    mean, variance = torch.empty(len(records), schema.outputs).double(), torch.empty(len(records)).double()
    methods = np.empty(len(records), dtype=object)
    for condition, rows in records.by_condition().items():
        queries = records[rows]
        if condition in evidence:
            values, counts = evidence[condition].measurements(row_keys(queries.entity, queries.points()))
            measured = (counts > 0).squeeze(-1).numpy()
            mean[rows], variance[rows], methods[rows] = values, evidence[condition].prior.noise_variance, MEASURED
            rows, queries = rows[~measured], queries[~measured]
        if len(rows):
            mean[rows], variance[rows], methods[rows] = _predict_condition(graph, schema, evidence, condition, queries)
    return Predictions(mean.numpy(), (variance.sqrt() * graph.basis.network.scaling.targets.scale[0]).numpy(), methods)


def _predict_condition(
    graph: ConditionGraph, schema: Schema, evidence: Fits, target: int, queries: Records
) -> tuple[Float[Tensor, "row output"], Float[Tensor, " row"], np.ndarray]:
    """The transferred Gaussian is the prior for the entity's rows in `target`. The predicted residuals are added."""
    entities, task = np.unique(queries.entity, return_inverse=True)
    gaussian, routes, used = transfer(graph, evidence, target, entities)
    row_counts, noise_scale = np.zeros(len(entities), dtype=int), _noise_scale(evidence, routes, used, entities)
    gaussian.covariance.mul_(noise_scale[:, None, None])
    if target in evidence:
        fit = evidence[target]
        positions, has = fit.find(entities)
        gaussian[has], row_counts[has] = fit.posterior(gaussian[has], positions[has]), fit.counts[positions[has]]

    direct = [index for index, route in enumerate(routes) if len(route) == 2 and route[0] in graph.sources(target)]
    sources = [routes[index][0] for index in direct]
    mean, variance = predict_residuals(graph, evidence, target, sources, used[:, direct], task, queries)
    mean, variance = mean.double(), variance.double() * noise_scale[task]
    for rows in np.split(np.arange(len(queries)), range(CHUNK_ROWS, len(queries), CHUNK_ROWS)):
        design = graph.basis.design(queries.x[rows])
        mean[rows] += matvec(design.double(), gaussian.mean[task[rows]])
        projected = design @ gaussian.covariance.float()[task[rows]]
        variance[rows] += (projected * design).sum(dim=-1).mean(dim=-1).clamp(min=0)

    mean = graph.basis.network.scaling.targets.undo(mean)
    if schema.target.low >= 0:  # Counts and class probabilities must not be negative.
        mean = mean.clamp(min=0)
    if schema.target.categories is not None:
        mean = mean / mean.sum(dim=-1, keepdim=True).clamp(min=1e-12)
    unanswered = (~used.any(axis=1) & (row_counts == 0))[task]
    mean[unanswered], variance[unanswered] = torch.nan, torch.nan
    patterns, pattern_index = np.unique(np.column_stack([used, row_counts]), axis=0, return_inverse=True)
    methods = [
        _describe_method(graph, schema, target, routes, pattern[:-1] > 0, int(pattern[-1])) for pattern in patterns
    ]
    return mean, variance, np.array(methods, dtype=object)[pattern_index.ravel()[task]]


def _noise_scale(evidence: Fits, routes: list[list[int]], used: Used, entities: Codes) -> Float[Tensor, " entity"]:
    """A factor for each entity's variance: the square root of the geometric mean of its sources' noise ratios."""
    logs = torch.zeros(used.shape, dtype=torch.float64)
    for index, (source, *_) in enumerate(routes):
        logs[:, index] = evidence[source].noise_ratio[evidence[source].find(entities)[0]].log()
    mask = torch.from_numpy(used)
    return ((logs * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1) / 2).exp()


def _describe_method(
    graph: ConditionGraph,
    schema: Schema,
    target: int,
    routes: list[list[int]],
    used: Bool[np.ndarray, " route"],
    row_count: int,
) -> str:
    """The text of the `prediction_method` column."""
    taken = [route for route, use in zip(routes, used, strict=True) if use]
    parts = [f"{row_count} own row{'s' * (row_count > 1)}"] if row_count else []
    if taken:
        ways = [" → ".join(schema.describe(condition) for condition in route[:-1]) for route in taken[:3]]
        more = f" and {len(taken) - 3} more" if len(taken) > 3 else ""
        direct = taken[0][0] in graph.sources(target)
        verb = "mapped" if direct else "chained" if len(taken[0]) > 2 else "mapped by analogy"
        parts.append(f"{verb} from {'; '.join(ways)}{more}")
    return (
        ", and ".join(parts)
        or f"{UNANSWERED}no mapping leads from this entity's conditions to {schema.describe(target)}"
    )
