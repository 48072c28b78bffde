"""The solved M: the embedding that best explains the examples, by differentiable ridge regression."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor, nn

from homm.episodes import Rows, observed
from homm.learners.homm.task_networks import Embedding, LinearTaskNetwork, Readout, offset

# Prior parameters are stored divided by this, so that they can move far in a short run.
_SPEED = 4.0
_TRUSTS = (1.0, 3.0, 10.0, 30.0, 100.0)


class Prior(nn.Module):
    """What one level expects of its embeddings: a Gaussian, with spreads in units of the noise."""

    def __init__(
        self,
        mean: Float[Tensor, " latent"],
        spread: Float[Tensor, " latent"],
        free_spread: Float[Tensor, " feature"] | None = None,
        flexible: bool = False,
    ) -> None:
        """A `flexible` prior also learns its mean and its correlations, which takes many examples."""
        super().__init__()
        self.mean = nn.Parameter(mean, requires_grad=flexible)
        self.log_spread = nn.Parameter(spread.log() / _SPEED)
        self.mixing = nn.Parameter(torch.zeros(len(mean), len(mean))) if flexible else None
        self.log_free_spread = None if free_spread is None else nn.Parameter(free_spread.log() / _SPEED)

    @classmethod
    def of_tasks(cls, latent: int) -> Prior:
        return cls(torch.zeros(latent), torch.full((latent,), 0.4), flexible=True)

    @classmethod
    def of_relations(cls, task_network: LinearTaskNetwork, free: bool, identity: float, nonlinear: float) -> Prior:
        """Centred on `identity` times the input, and at first wide on rescalings and linear functions."""
        latent = task_network.latent
        first = torch.arange(latent) == 0
        linear = torch.arange(task_network.feature_count) <= latent
        free_spread = torch.where(linear, 2.7, nonlinear) if free else None
        return cls(identity * first.float(), torch.where(first, 7.0, 0.14), free_spread)

    def root(self) -> Float[Tensor, "latent latent"]:
        """A square root of the core's covariance."""
        spread = (_SPEED * self.log_spread).exp()
        return spread.diag() if self.mixing is None else spread.diag() + _SPEED * self.mixing * spread

    def free_spread(self) -> Float[Tensor, " feature"] | None:
        return None if self.log_free_spread is None else (_SPEED * self.log_free_spread).exp()


def solve(
    task_network: LinearTaskNetwork,
    prior: Prior,
    decoder: nn.Module,
    examples: Rows,
    start: Embedding | None = None,
) -> Embedding:
    """The most probable z, given examples whose inputs lie in the latent space.

    With `start`, the prior is centred there, which updates an embedding with further examples.
    """
    readout = decoder.weight if isinstance(decoder, nn.Linear) else None
    start = prior.mean if start is None else start
    features = task_network.features(examples.x)
    expected = offset(decoder) + features @ task_network.hyper_network(start, readout)
    shape = torch.broadcast_shapes(expected.shape[:-1], examples.y.shape[:-1])
    residuals = examples.y - observed(expected.expand(*shape, -1), examples)
    if examples.mask is not None:
        features = features * examples.mask.unsqueeze(-1)
        residuals = residuals * examples.mask.unsqueeze(-1)

    free_spread = prior.free_spread()
    if free_spread is None:
        design = task_network.basis(features, readout)
        if examples.actions is not None:
            design = design.take_along_dim(examples.actions[..., None, None], dim=-2)
        return start + _ridge(design.double(), residuals, prior.root())

    core, free = _with_free_weights(task_network, prior, readout, features, residuals)
    if not prior.training:
        trust = _trust(features * free_spread, residuals - features @ task_network.hyper_network(core, readout))
        if (trust != 1).any():
            core, free = _with_free_weights(task_network, prior, readout, features * trust, residuals * trust)
    if readout is not None:
        free = free @ torch.linalg.solve(readout @ readout.T, readout)
    return torch.cat([start + core, free.flatten(-2)], dim=-1)


def _with_free_weights(
    task_network: LinearTaskNetwork,
    prior: Prior,
    readout: Readout,
    features: Float[Tensor, "*#task row feature"],
    residuals: Float[Tensor, "*task row target"],
) -> tuple[Float[Tensor, "*task latent"], Float[Tensor, "*task feature target"]]:
    """Integrating the free weights out correlates the rows. Undo that, solve for the core, and then let
    the free weights explain what the core leaves.
    """
    spread = prior.free_spread()
    assert spread is not None
    features, residuals = _whiten(features, residuals, spread)
    core = _ridge(task_network.basis(features, readout), residuals, prior.root())
    left = residuals - features @ task_network.hyper_network(core, readout)
    return core, spread.square().unsqueeze(-1) * (features.mT @ left)


def _ridge(
    design: Float[Tensor, "*#task row target latent"],
    residuals: Float[Tensor, "*task row target"],
    root: Float[Tensor, "latent latent"],
) -> Float[Tensor, "*task latent"]:
    """Sums are taken in the precision of `design`, and the system is solved in float64."""
    design, root = design.flatten(-3, -2), root.double()
    gram = root.T @ _plus_identity(design.mT @ design, 0.0).double() @ root
    covariance = root @ torch.linalg.solve_ex(_plus_identity(gram, 1.0), root.T.expand_as(gram)).result
    moments = torch.einsum("...rk,...r->...k", design, residuals.flatten(-2).to(design)).double()
    return torch.einsum("...kl,...l->...k", covariance, moments).to(residuals)


@torch.no_grad()
def _trust(
    scaled: Float[Tensor, "*#task row feature"], residuals: Float[Tensor, "*task row target"]
) -> Float[Tensor, "*task 1 1"]:
    """How much more than usual to trust these examples.

    The prior suits the trained relations. A new one may lie far outside it and yet be plain from its
    examples, which shows when trusting them more cuts the leave-one-out error by half or better.
    """
    rows, targets = scaled.double(), residuals.double()
    wide = rows.shape[-2] <= rows.shape[-1]
    # A zero stands in for anything not finite, which the solve itself will show.
    values, vectors = torch.linalg.eigh((rows @ rows.mT if wide else rows.mT @ rows).nan_to_num(0, 0, 0))
    values = values.clamp(min=1e-30).unsqueeze(-2)
    vectors = vectors if wide else rows @ vectors / values.sqrt()
    projected, errors = vectors.mT @ targets, []
    for trust in _TRUSTS:
        shrunk = vectors * (values / (values + trust**-2))
        leverage = (shrunk * vectors).sum(dim=-1, keepdim=True)
        errors.append(((targets - shrunk @ projected) / (1 - leverage)).square().sum(dim=(-2, -1)))
    least, best = torch.stack(errors).min(dim=0)
    return torch.where(least < errors[0] / 2, scaled.new_tensor(_TRUSTS)[best], 1.0)[..., None, None]


def _whiten(
    features: Float[Tensor, "*#task row feature"],
    residuals: Float[Tensor, "*task row target"],
    free_spread: Float[Tensor, " feature"],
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
