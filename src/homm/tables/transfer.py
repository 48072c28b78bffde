"""Predicts entities' embeddings in a target condition, from their embeddings in other conditions."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from homm.tables.conditions import Fits
from homm.tables.gaussians import Gaussian, trace
from homm.tables.graph import NEAREST_SOURCES, ConditionGraph
from homm.tables.mappings import Errors, leave_one_out_mean, minimum_variance_weights
from homm.tables.records import Codes

Used = Bool[np.ndarray, "entity route"]
Present = Bool[Tensor, "candidate entity"]
LEAST_SOURCES = 3  # An entity with fewer sources among the nearest conditions also uses farther ones.
# A change cannot be validated in a context where it was never seen. Its error covariance there is taken to be
# this multiple of its error covariance elsewhere.
UNSEEN_CONTEXT = 3.0


class Transfer(NamedTuple):
    """A Gaussian over each entity's embedding, and the routes that it used. A route is a path to the target."""

    gaussian: Gaussian
    routes: list[list[int]]
    used: Used


def transfer(graph: ConditionGraph, evidence: Fits, target: int, entities: Codes) -> Transfer:
    """An entity uses direct mappings if it can, or else its shortest routes. With neither, it gets the prior."""
    prior = graph.prior(target).gaussian
    gaussian = Gaussian(prior.mean.repeat(len(entities), 1), prior.covariance.repeat(len(entities), 1, 1))
    routes = [[source, target] for source in graph.sources(target)]
    routes, used = _choose(routes, evidence, entities)
    direct: np.ndarray = np.asarray(used.any(axis=1))
    if direct.any():
        sources = [route[0] for route in routes]
        gaussian[direct] = _direct(graph, evidence, target, sources, entities[direct], used[direct])
    if not direct.all():
        longer = list(graph.routes(target).values())
        longer, chained = _choose(longer, evidence, np.where(direct, -1, entities))
        reached: np.ndarray = np.asarray(chained.any(axis=1))
        if reached.any():
            gaussian[reached] = _chained(graph, evidence, longer, entities[reached], chained[reached])
        routes, used = routes + longer, np.hstack([used, chained])
    return Transfer(gaussian, routes, used)


def _choose(routes: list[list[int]], evidence: Fits, entities: Codes) -> tuple[list[list[int]], Used]:
    """For each entity, the shortest routes that start where it was measured. `routes` must be sorted nearest first."""
    known = np.zeros((len(entities), len(routes)), dtype=bool)
    for index, (source, *_) in enumerate(routes):
        if source in evidence:
            known[:, index] = evidence[source].find(entities)[1]
    lengths = np.where(known, [len(route) for route in routes], np.inf)
    used = known & (lengths == lengths.min(axis=1, keepdims=True, initial=np.inf))
    used &= (np.arange(len(routes)) < NEAREST_SOURCES) | (used.cumsum(axis=1) <= LEAST_SOURCES)
    needed = used.any(axis=0)
    return [route for route, keep in zip(routes, needed, strict=True) if keep], used[:, needed]


def _direct(
    graph: ConditionGraph, evidence: Fits, target: int, sources: list[int], entities: Codes, used: Used
) -> Gaussian:
    """The minimum-variance combination of the target's mean and each source's candidates, by leave-one-out errors."""
    fit = graph.fits[target]
    known, z = fit.entities[fit.well_measured], fit.z[fit.well_measured]
    errors = [(z - leave_one_out_mean(z.unsqueeze(1), torch.ones(len(z), 1, dtype=torch.bool))[:, 0]).unsqueeze(0)]
    candidates, source_indices = [z.mean(dim=0).expand(1, len(entities), -1)], [len(sources)]
    present, variances = [torch.ones(1, len(z), dtype=torch.bool)], []
    for index, source in enumerate(sources):
        positions = evidence[source].find(entities)[0]
        variances.append(_excess_variance(graph, evidence, source, positions))
        # Only the first candidate of a pooled mapping is used, since its baselines would repeat the direct one's.
        for (mapping, context), count in zip(graph.mappings(source, target), (3, 1), strict=False):
            mapping_errors, has = mapping.errors_of(known, context)
            errors.append(mapping_errors[:count])
            present.append(has.expand(count, -1))
            candidates.append(mapping.candidates(evidence[source].z[positions])[:count])
            source_indices += [index] * count
    imputed, has, source_of = torch.cat(errors).double(), torch.cat(present), torch.tensor(source_indices)
    if not has.all():
        # Imputing from the three nearest sources keeps an answer independent of the other entities in the batch.
        nearest = [graph.mapping((source, target)).errors_of(known) for source in list(graph.sources(target))[:3]]
        guides = [(errors[0], present[0]), *((values[:1], mask.unsqueeze(0)) for values, mask in nearest)]
        imputed = _impute(imputed, has, *map(torch.cat, zip(*guides, strict=True)))
    products = imputed.flatten(1) @ imputed.flatten(1).T / len(known)

    # A source task with few rows has an uncertain embedding, which adds the same error to all its candidates.
    # That embedding is already shrunk towards the prior, so a penalty of its whole variance would count twice.
    # The weights therefore see each source's variance less the smallest among the entity's sources.
    usable = torch.from_numpy(np.column_stack([used, np.ones(len(used), dtype=bool)]))
    variance = torch.stack(variances, dim=1)
    smallest = variance.masked_fill(~usable[:, :-1], torch.inf).amin(dim=1)
    variance = functional.pad((variance - smallest.unsqueeze(1)).clamp(min=0), (0, 1))
    same_source = (source_of.unsqueeze(0) == source_of.unsqueeze(1)).double()
    counts = has.sum(dim=1)
    chunks = zip(variance[:, source_of, None].split(256), usable[:, source_of].split(256), strict=True)
    weights = torch.cat(
        [minimum_variance_weights(products + extra * same_source, mask, counts) for extra, mask in chunks]
    )
    mean = torch.einsum("nc,cnk->nk", weights, torch.cat(candidates).double())
    # For errors E = QR, RᵀR = EᵀE, and R has a bounded number of rows however many entities there are.
    factor = torch.linalg.qr(imputed.transpose(0, 1).flatten(1), mode="r").R.unflatten(1, (len(source_of), -1))
    factor = factor.transpose(0, 1).contiguous()
    covariance = torch.cat(
        [_error_covariance(torch.tensordot(part, factor, 1), len(known)) for part in weights.split(64)]
    )
    added = smallest + (((weights @ same_source) * weights) * variance[:, source_of]).sum(dim=1)
    prior = fit.prior.gaussian.covariance
    # The weights were fitted to these same errors, so the covariance is too small, the more so with few entities.
    inflation = 1 + (usable[:, source_of] / counts).sum(dim=1)[:, None, None] / 3
    return Gaussian(mean, inflation * covariance + fit.mean_covariance + added[:, None, None] * prior / trace(prior))


def _chained(graph: ConditionGraph, evidence: Fits, routes: list[list[int]], entities: Codes, used: Used) -> Gaussian:
    """Applies each route's mappings in turn, summing their error covariances. Routes get inverse-variance weights."""
    means, covariances = [], []
    for route in routes:
        positions = evidence[route[0]].find(entities)[0]
        z, prior = evidence[route[0]].z[positions], graph.prior(route[-1]).gaussian.covariance
        covariance = _excess_variance(graph, evidence, route[0], positions)[:, None, None] * prior / trace(prior)
        for source, target in pairwise(route):
            seen = source in graph.sources(target)
            mapping = graph.mapping((source, target) if seen else graph.change(source, target) or (source, target))
            errors = mapping.errors[:, mapping.mask].double()
            products = errors.flatten(1) @ errors.flatten(1).T / errors.shape[1]
            usable = torch.ones(len(errors), dtype=torch.bool)
            weights = minimum_variance_weights(products, usable, len(mapping.entities))
            z = torch.einsum("c,cnk->nk", weights.float(), mapping.candidates(z))
            added = _error_covariance(torch.tensordot(weights, errors, 1), errors.shape[1])
            covariance = covariance + added * (1 if seen else UNSEEN_CONTEXT)
        means.append(z.double())
        covariances.append(covariance)
    stacked = torch.stack(covariances, dim=1)
    weights = torch.from_numpy(used) / (trace(stacked) + 1e-12)
    weights = weights / weights.sum(dim=1, keepdim=True)
    mean = torch.einsum("nr,rnk->nk", weights, torch.stack(means))
    # Routes are taken to share half their error: independent ones would add as w², and identical ones as w.
    return Gaussian(mean, torch.einsum("nr,nrkl->nkl", (weights + weights**2) / 2, stacked))


def _excess_variance(graph: ConditionGraph, evidence: Fits, source: int, positions: Codes) -> Float[Tensor, " entity"]:
    """How far each task's posterior variance exceeds the median of the tasks that the mappings were learned from."""
    median = graph.fits[source].total_variance.median() if source in graph.fits else 0.0
    return (evidence[source].total_variance[positions] - median).clamp(min=0)


def _impute(errors: Errors, present: Present, guides: Errors, guide_present: Present) -> Errors:
    """Where an entity has no error for a candidate, imputes its errors in `guides`, scaled to that candidate's RMS."""

    def rms(values: Errors, mask: Present) -> Float[Tensor, "candidate 1 1"]:
        return (values.square().sum(dim=(1, 2)) / mask.sum(dim=1).clamp(min=1)).sqrt()[:, None, None] + 1e-12

    typical = (guides / rms(guides, guide_present)).sum(dim=0, keepdim=True)
    typical = typical / rms(typical, torch.ones_like(present[:1]))
    return torch.where(present.unsqueeze(-1), errors, rms(errors, present) * typical)


def _error_covariance(errors: Float[Tensor, "*task row latent"], count: int) -> Float[Tensor, "*task latent latent"]:
    """S + tr(S)I/(dn), for the errors' second moment S. The ridge covers directions that n = `count` samples miss."""
    moment, latent = errors.mT @ errors / count, errors.shape[-1]
    return moment + trace(moment)[..., None, None] * torch.eye(latent) / latent / count
