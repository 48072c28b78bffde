"""The solved M: the embedding that best explains the examples, by differentiable ridge regression."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor, nn

from homm.episodes import Rows, observed
from homm.learners.homm.task_networks import Embedding, LinearTaskNetwork, through

# Logarithms are stored divided by this, so that a penalty can move by orders of magnitude in a short run.
_LOG_SPEED = 4.0
_JITTER = 1e-12


class Prior(nn.Module):
    """What one level expects of its embeddings: a learned mean, and spreads in units of the noise."""

    def __init__(self, latent: int, free_features: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(latent))
        self.log_spread = nn.Parameter(torch.full((latent,), 0.5))
        self.log_free_spread = nn.Parameter(torch.zeros(free_features)) if free_features else None


def solve(
    task_network: LinearTaskNetwork, prior: Prior, decoder: nn.Module, examples: Rows, start: Embedding | None = None
) -> Embedding:
    """The most probable z, given examples whose inputs lie in the latent space.

    With `start`, the prior is centred there, which updates an embedding with further examples.
    """
    readout = decoder.weight if isinstance(decoder, nn.Linear) else None
    start = prior.mean if start is None else start
    features = task_network.features(examples.x)
    expected = decoder(examples.x) + features @ task_network.hyper_network(start, readout)
    shape = torch.broadcast_shapes(expected.shape[:-1], examples.y.shape[:-1])
    residuals = examples.y - observed(expected.expand(*shape, -1), examples)
    if examples.mask is not None:
        features = features * examples.mask.unsqueeze(-1)
        residuals = residuals * examples.mask.unsqueeze(-1)
    dictionary = through(task_network.dictionary, readout)
    spread = (_LOG_SPEED * prior.log_spread).exp()

    if prior.log_free_spread is None:
        return start + _ridge(_design(features, dictionary, examples), residuals, spread)

    # Integrating the free weights out correlates the rows. Undo that, solve for the core, and then
    # let the free weights explain what the core leaves.
    free_spread = (_LOG_SPEED * prior.log_free_spread).exp()
    features, residuals = _whiten(features, residuals, free_spread)
    core = _ridge(_design(features, dictionary, examples), residuals, spread)
    left = residuals - features @ torch.tensordot(core, dictionary, dims=1)
    free = free_spread.square().unsqueeze(-1) * (features.mT @ left)
    if readout is not None:
        free = free @ torch.linalg.solve(readout @ readout.T, readout)
    return torch.cat([start + core, free.flatten(-2)], dim=-1)


def _design(
    features: Float[Tensor, "*task row feature"], dictionary: Float[Tensor, "latent feature output"], examples: Rows
) -> Float[Tensor, "*task row target latent"]:
    """How each observed output moves with each coordinate of the core."""
    design = torch.einsum("...rf,kfo->...rok", features, dictionary)
    if examples.actions is None:
        return design
    return design.take_along_dim(examples.actions[..., None, None], dim=-2)


def _ridge(
    design: Float[Tensor, "*#task row target latent"],
    residuals: Float[Tensor, "*task row target"],
    spread: Float[Tensor, " latent"],
) -> Float[Tensor, "*task latent"]:
    scaled = (design.flatten(-3, -2) * spread).double()
    inverse = torch.linalg.inv_ex(_plus_identity(scaled.mT @ scaled)).inverse
    moments = torch.einsum("...rk,...r->...k", scaled, residuals.flatten(-2).double())
    return torch.einsum("...kl,...l->...k", inverse, moments).to(spread) * spread


def _whiten(
    features: Float[Tensor, "*#task row feature"],
    residuals: Float[Tensor, "*task row target"],
    free_spread: Float[Tensor, " feature"],
) -> tuple[Float[Tensor, "*#task kept feature"], Float[Tensor, "*task kept target"]]:
    """Equivalent rows, at most one a feature, whose noise is independent with the free weights unknown."""
    rows, targets = features.double(), residuals.double()
    if rows.shape[-2] > rows.shape[-1]:
        factor = torch.linalg.cholesky_ex(_plus_identity(rows.mT @ rows, _JITTER)).L
        rows, targets = factor.mT, torch.linalg.solve_triangular(factor, rows.mT @ targets, upper=False)
    scaled = rows * free_spread
    factor = torch.linalg.cholesky_ex(_plus_identity(scaled @ scaled.mT)).L
    return (
        torch.linalg.solve_triangular(factor, rows, upper=False).to(features),
        torch.linalg.solve_triangular(factor, targets, upper=False).to(features),
    )


def _plus_identity(gram: Float[Tensor, "*task n n"], amount: float = 1.0) -> Float[Tensor, "*task n n"]:
    """Add to the diagonal, with enough on top that rounding cannot leave the matrix singular."""
    diagonal = gram.detach().diagonal(dim1=-2, dim2=-1)
    return gram + torch.diag_embed(amount + _JITTER * diagonal)
