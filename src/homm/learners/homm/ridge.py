"""Batched ridge regression, with the noise taken as 1 and the prior given by its spreads."""

from __future__ import annotations

import torch
from jaxtyping import Float, Int
from torch import Tensor


def ridge(
    design: Float[Tensor, "*#task row target latent"],
    residuals: Float[Tensor, "*task row target"],
    root: Float[Tensor, "latent latent"],
) -> Float[Tensor, "*task latent"]:
    """Sums are taken in the precision of `design`, and the system is solved in float64."""
    design = design.flatten(-3, -2)
    covariance = posterior_covariance(design.mT @ design, root)
    moments = torch.einsum("...rk,...r->...k", design, residuals.flatten(-2).to(design)).double()
    return torch.einsum("...kl,...l->...k", covariance, moments).to(residuals)


def posterior_covariance(
    gram: Float[Tensor, "*task latent latent"], root: Float[Tensor, "*#task latent latent"]
) -> Float[Tensor, "*task latent latent"]:
    """For a prior whose covariance is `root @ root.mT`, which may be singular."""
    root = root.double()
    inner = _plus_identity(root.mT @ _plus_identity(gram, 0.0).double() @ root, 1.0)
    return root @ torch.linalg.solve_ex(inner, root.mT.expand_as(inner)).result


def left_out_errors(
    features: Float[Tensor, "*#task row feature"],
    targets: Float[Tensor, "*task row target"],
    spreads: tuple[float, ...],
    block: int = 1,
) -> Float[Tensor, "spread *task row target"]:
    """For each prior spread, each row's error when it is predicted without its block of consecutive rows."""
    (values, vectors), targets = _spectrum(features), targets.double()
    projected, errors = vectors.mT @ targets, []
    for spread in spreads:
        shrunk = vectors * (values / (values + spread**-2))
        leverage = shrunk.unflatten(-2, (-1, block)) @ vectors.unflatten(-2, (-1, block)).mT
        unfitted = (targets - shrunk @ projected).unflatten(-2, (-1, block))
        kept = torch.eye(block, device=targets.device) - leverage
        errors.append((unfitted / kept if block == 1 else torch.linalg.solve(kept, unfitted)).flatten(-3, -2))
    return torch.stack(errors)


def evidence_costs(
    features: Float[Tensor, "*#task row feature"],
    targets: Float[Tensor, "*task row target"],
    spreads: tuple[float, ...],
    rows: int | Int[Tensor, "*#task"],
) -> Float[Tensor, "spread *task"]:
    """For each prior spread, -2 log marginal likelihood of a target column, with the noise's size unknown."""
    (values, vectors), targets = _spectrum(features), targets.double()
    values, within = values.squeeze(-2), (vectors.mT @ targets).square().sum(dim=-1)
    beyond = (targets.square().sum(dim=(-2, -1)) - within.sum(dim=-1)).clamp(min=1e-30)
    growths = [1 + spread**2 * values for spread in spreads]
    return torch.stack(
        [rows * ((within / growth).sum(dim=-1) + beyond).log() + growth.log().sum(dim=-1) for growth in growths]
    )


def _spectrum(
    features: Float[Tensor, "*task row feature"],
) -> tuple[Float[Tensor, "*task 1 rank"], Float[Tensor, "*task row rank"]]:
    """The squared singular values and left singular vectors, from the smaller of the two Gram matrices."""
    rows = features.double()
    wide = rows.shape[-2] <= rows.shape[-1]
    # A zero stands in for anything not finite, which the solve itself will show.
    values, vectors = torch.linalg.eigh((rows @ rows.mT if wide else rows.mT @ rows).nan_to_num(0, 0, 0))
    values = values.unsqueeze(-2).clamp(min=1e-14 * values[..., -1:, None] + 1e-30)
    return values, vectors if wide else rows @ vectors / values.sqrt()


def whiten(
    features: Float[Tensor, "*#task row feature"],
    residuals: Float[Tensor, "*task row target"],
    free_spread: Float[Tensor, "*#task 1 feature"],
) -> tuple[Float[Tensor, "*#task kept feature"], Float[Tensor, "*task kept target"]]:
    """Equivalent rows, at most one a feature, whose noise is independent with the free weights unknown."""
    rows, targets = features.double(), residuals.double()
    if rows.shape[-2] > rows.shape[-1]:
        factor = torch.linalg.cholesky_ex(_plus_identity(rows.mT @ rows, 1e-12)).L
        rows, targets = factor.mT, torch.linalg.solve_triangular(factor, rows.mT @ targets, upper=False)
    scaled = rows * free_spread
    factor = torch.linalg.cholesky_ex(_plus_identity(scaled @ scaled.mT, 1.0)).L
    return (
        torch.linalg.solve_triangular(factor, rows, upper=False).to(features),
        torch.linalg.solve_triangular(factor, targets, upper=False).to(features),
    )


def _plus_identity(gram: Float[Tensor, "*task n n"], amount: float) -> Float[Tensor, "*task n n"]:
    """Add to the diagonal, with enough on top that rounding cannot leave the matrix singular."""
    diagonal = gram.detach().diagonal(dim1=-2, dim2=-1)
    return gram + torch.diag_embed(amount + 100 * torch.finfo(gram.dtype).eps * diagonal)
