"""What entities' other conditions say about their tasks in one condition."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from homm.tables.beliefs import Belief, trace
from homm.tables.library import NEAREST_SOURCES, Library
from homm.tables.links import Errors, blend, left_out_mean
from homm.tables.records import Codes
from homm.tables.sheets import Sheet

Present = Bool[Tensor, "candidate entity"]
LEAST_SOURCES = 3  # an entity with fewer among the nearest conditions makes up the number from farther ones
# A change applied in a context where it was never seen cannot be validated. Its error there is taken to be
# this multiple of its error where it was seen, and different routes are taken to share half their error.
UNSEEN_CONTEXT = 3.0


@dataclass(frozen=True)
class Transfer:
    """A belief about each entity's task, and the routes that each one used. A route starts at a known condition."""

    belief: Belief
    routes: list[list[int]]
    used: Bool[np.ndarray, "entity route"]


def transfer(library: Library, evidence: dict[int, Sheet], target: int, entities: Codes) -> Transfer:
    """Direct links where an entity has any, and otherwise the shortest routes that it has."""
    expected = library.expectation(target).belief
    belief = Belief(expected.mean.repeat(len(entities), 1), expected.covariance.repeat(len(entities), 1, 1))
    routes = [[source, target] for source in library.sources(target)]
    routes, used = _choose(routes, evidence, entities)
    direct: np.ndarray = np.asarray(used.any(axis=1))
    if direct.any():
        own = _direct(library, evidence, target, [route[0] for route in routes], entities[direct], used[direct])
        belief.mean[direct], belief.covariance[direct] = own.mean, own.covariance
    if not direct.all():
        longer = list(library.routes(target).values())
        longer, chained = _choose(longer, evidence, np.where(direct, -1, entities))
        reached: np.ndarray = np.asarray(chained.any(axis=1))
        if reached.any():
            own = _chained(library, evidence, longer, entities[reached], chained[reached])
            belief.mean[reached], belief.covariance[reached] = own.mean, own.covariance
        routes, used = routes + longer, np.hstack([used, chained])
    return Transfer(belief, routes, used)


def _choose(
    routes: list[list[int]], evidence: dict[int, Sheet], entities: Codes
) -> tuple[list[list[int]], Bool[np.ndarray, "entity route"]]:
    """Of the routes that start where an entity is known, the shortest. The routes come nearest first."""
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
    library: Library,
    evidence: dict[int, Sheet],
    target: int,
    sources: list[int],
    entities: Codes,
    used: Bool[np.ndarray, "entity source"],
) -> Belief:
    """Blend every source's candidates and the condition's mean, by their errors on left-out entities."""
    sheet = library.sheets[target]
    known = sheet.entities[sheet.well_known]
    z = sheet.z[sheet.well_known]
    errors = [(z - left_out_mean(z.unsqueeze(1), torch.ones(len(z), 1, dtype=torch.bool))[:, 0]).unsqueeze(0)]
    candidates, owners = [z.mean(dim=0).expand(1, len(entities), -1)], [len(sources)]
    present, doubts = [torch.ones(1, len(z), dtype=torch.bool)], []
    for index, source in enumerate(sources):
        positions = evidence[source].find(entities)[0]
        doubts.append(_extra_doubt(library, evidence, source, positions))
        # A pooled link adds its mapping alone; its plain rivals would repeat the direct link's.
        for (link, context), count in zip(library.links(source, target), (3, 1), strict=False):
            own, has = link.errors_of(known, context)
            errors.append(own[:count])
            present.append(has.expand(count, -1))
            candidates.append(link.candidates(evidence[source].z[positions])[:count])
            owners += [index] * count
    completed, has, owner = torch.cat(errors).double(), torch.cat(present), torch.tensor(owners)
    if not has.all():
        # What stands in must not depend on which sources this batch of entities happens to use.
        nearest = [library.link((source, target)).errors_of(known) for source in list(library.sources(target))[:3]]
        guides = [(errors[0], present[0]), *((own[:1], mask.unsqueeze(0)) for own, mask in nearest)]
        completed = _completed(completed, has, *map(torch.cat, zip(*guides, strict=True)))
    products = completed.flatten(1) @ completed.flatten(1).T / len(known)

    # A source known from few rows is that much less sure in all its candidates. It has already been drawn
    # towards the mean for that, so only what exceeds the surest source's doubt moves the weights.
    usable = torch.from_numpy(np.column_stack([used, np.ones(len(used), dtype=bool)]))
    doubt = torch.stack(doubts, dim=1)
    least = doubt.masked_fill(~usable[:, :-1], torch.inf).amin(dim=1)
    doubt = functional.pad((doubt - least.unsqueeze(1)).clamp(min=0), (0, 1))
    same = (owner.unsqueeze(0) == owner.unsqueeze(1)).double()
    counts = has.sum(dim=1)
    weights = torch.cat(
        [
            blend(products + own[:, owner, None] * same, mask[:, owner], counts)
            for own, mask in zip(doubt.split(256), usable.split(256), strict=True)
        ]
    )
    mean = torch.einsum("nc,cnk->nk", weights, torch.cat(candidates).double())
    # The triangular factor has the same sums of products in fewer rows, so the cost stops growing with `known`.
    factor = torch.linalg.qr(completed.transpose(0, 1).flatten(1), mode="r").R.unflatten(1, (len(owner), -1))
    factor = factor.transpose(0, 1).contiguous()
    covariance = torch.cat([_scatter(torch.tensordot(own, factor, 1), len(known)) for own in weights.split(64)])
    added = least + (((weights @ same) * weights) * doubt[:, owner]).sum(dim=1)
    spread = sheet.expected.belief.covariance
    # Weights fitted to few entities flatter their own errors.
    flattery = 1 + (usable[:, owner] / counts).sum(dim=1)[:, None, None] / 3
    return Belief(mean, flattery * covariance + sheet.uncertainty + added[:, None, None] * spread / trace(spread))


def _chained(
    library: Library,
    evidence: dict[int, Sheet],
    routes: list[list[int]],
    entities: Codes,
    used: Bool[np.ndarray, "entity route"],
) -> Belief:
    """Follow each route a link at a time, and average the arrivals by their precision."""
    means, covariances = [], []
    for route in routes:
        positions = evidence[route[0]].find(entities)[0]
        z, spread = evidence[route[0]].z[positions], library.expectation(route[-1]).belief.covariance
        covariance = _extra_doubt(library, evidence, route[0], positions)[:, None, None] * spread / trace(spread)
        for source, target in pairwise(route):
            seen = source in library.sources(target)
            link = library.link((source, target) if seen else library.change(source, target) or (source, target))
            errors = link.errors[:, link.mask].double()
            products = errors.flatten(1) @ errors.flatten(1).T / errors.shape[1]
            weights = blend(products, torch.ones(len(errors), dtype=torch.bool), len(link.entities))
            z = torch.einsum("c,cnk->nk", weights.float(), link.candidates(z))
            covariance = covariance + _scatter(torch.tensordot(weights, errors, 1), errors.shape[1]) * (
                1 if seen else UNSEEN_CONTEXT
            )
        means.append(z.double())
        covariances.append(covariance)
    stacked = torch.stack(covariances, dim=1)
    weights = torch.from_numpy(used) / (trace(stacked) + 1e-12)
    weights = weights / weights.sum(dim=1, keepdim=True)
    shares = (weights + weights**2) / 2
    return Belief(
        torch.einsum("nr,rnk->nk", weights, torch.stack(means)), torch.einsum("nr,nrkl->nkl", shares, stacked)
    )


def _extra_doubt(
    library: Library, evidence: dict[int, Sheet], source: int, positions: Codes
) -> Float[Tensor, " entity"]:
    """How much less is known of these tasks than of those that the links were learned from."""
    usual = library.sheets[source].doubt.median() if source in library.sheets else 0.0
    return (evidence[source].doubt[positions] - usual).clamp(min=0)


def _completed(errors: Errors, present: Present, guides: Errors, guided: Present) -> Errors:
    """Where an entity lacks a source, stand in its errors from `guides`, at that candidate's usual size."""

    def sizes(values: Errors, mask: Present) -> Float[Tensor, "candidate 1 1"]:
        return (values.square().sum(dim=(1, 2)) / mask.sum(dim=1).clamp(min=1)).sqrt()[:, None, None] + 1e-12

    typical = (guides / sizes(guides, guided)).sum(dim=0, keepdim=True)
    typical = typical / sizes(typical, torch.ones_like(present[:1]))
    return torch.where(present.unsqueeze(-1), errors, sizes(errors, present) * typical)


def _scatter(errors: Float[Tensor, "*task row latent"], count: int) -> Float[Tensor, "*task latent latent"]:
    """The covariance of `count` entities' errors, widened in the directions that so few cannot have shown."""
    seen, latent = errors.mT @ errors / count, errors.shape[-1]
    return seen + trace(seen)[..., None, None] * torch.eye(latent) / latent / count
