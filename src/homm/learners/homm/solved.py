"""The solved M: the embedding that best explains the examples, by differentiable ridge regression."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from homm.data.episodes import Rows, observed
from homm.learners.homm.ridge import evidence_costs, left_out_errors, ridge, whiten
from homm.learners.homm.task_networks import Embedding, LinearTaskNetwork, Readout, offset

Spread = Float[Tensor, "*#task feature"]

# Prior parameters are stored divided by this, so that they can move far in a short run.
_SPEED = 4.0
# Factors on the prior's spreads to choose among.
_WIDER, _PRODUCT_FACTORS = (1.0, 3.0, 10.0, 30.0, 100.0), (1.0, 10.0, 100.0, 1000.0)
_CONVINCING = 8.0  # twice the log of a likelihood ratio
_ANY_SCALE = (0.01, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0, 30.0)


class Prior(nn.Module):
    """What one level expects of its embeddings: a Gaussian, with spreads in units of the noise."""

    def __init__(
        self,
        mean: Float[Tensor, " latent"],
        spread: Float[Tensor, " latent"],
        free_spread: Float[Tensor, " feature"] | None = None,
        flexible: bool = False,
        sharing: tuple[int, ...] | None = None,
    ) -> None:
        """A `flexible` prior also learns its mean and its correlations, which takes many examples.

        `sharing` says how many features each of the free spreads is for.
        """
        super().__init__()
        self.sharing = sharing
        self.mean = nn.Parameter(mean, requires_grad=flexible)
        self.log_spread = nn.Parameter(spread.log() / _SPEED)
        self.mixing = nn.Parameter(torch.zeros(len(mean), len(mean))) if flexible else None
        self.log_free_spread = None if free_spread is None else nn.Parameter(free_spread.log() / _SPEED)

    @classmethod
    def of_tasks(cls, latent: int) -> Prior:
        return cls(torch.zeros(latent), torch.full((latent,), 0.4), flexible=True)

    @classmethod
    def of_relations(
        cls, task_network: LinearTaskNetwork, free: bool, identity: float, products: float, gates: float
    ) -> Prior:
        """Centred on `identity` times the input, and at first wide on rescalings and linear functions."""
        latent, kernel = task_network.latent, task_network.kernel
        first = torch.arange(latent) == 0
        spreads = [2.7] * (1 + latent) + [products] + [gates] * task_network.gates.out_features
        sharing = (1,) * (1 + latent) + (task_network.products,) + (1,) * task_network.gates.out_features
        if kernel is not None:
            spreads += [2.7, 2.7]
            sharing += (latent, kernel.size - latent)
        free_spread = torch.tensor(spreads) if free else None
        return cls(identity * first.float(), torch.where(first, 7.0, 0.14), free_spread, sharing=sharing)

    def root(self) -> Float[Tensor, "latent latent"]:
        """A square root of the core's covariance."""
        spread = (_SPEED * self.log_spread).exp()
        return spread.diag() if self.mixing is None else spread.diag() + _SPEED * self.mixing * spread

    def free_spread(self) -> Float[Tensor, " feature"] | None:
        if self.log_free_spread is None:
            return None
        spread = (_SPEED * self.log_free_spread).exp()
        return spread.repeat_interleave(torch.tensor(self.sharing, device=spread.device))


def solve(
    task_network: LinearTaskNetwork,
    prior: Prior,
    decoder: nn.Module,
    examples: Rows,
    start: Embedding | None = None,
    widen: bool = False,
) -> Embedding:
    """The most probable z, given examples whose inputs lie in the latent space.

    With `start`, the prior is centred there, which updates an embedding with further examples.
    With `widen`, the prior of the free weights is widened if the examples are unlike the trained ones.
    """
    readout = decoder.weight if isinstance(decoder, nn.Linear) else None
    start = prior.mean if start is None else start
    features, residuals = _unexplained(task_network, prior, decoder, examples, start)
    if (spread := prior.free_spread()) is None:
        design = task_network.basis(features, readout)
        if examples.actions is not None:
            design = design.take_along_dim(examples.actions[..., None, None], dim=-2)
        return start + ridge(design.double(), residuals, prior.root())

    regression = _Regression(task_network, prior, readout, features, residuals)
    z = regression.solve(spread)
    if not widen:
        return z
    # The prior suits the trained relations. A new one may lie far outside it and yet be plain from its
    # examples. A wider prior is used where it makes them much more probable.
    wider = regression.likeliest_spread(
        z, spread, features.shape[-2] if examples.mask is None else examples.mask.sum(-1)
    )
    if (wider == spread).all():
        return z
    other = regression.solve(wider)
    errors = [regression.left_out(*fit)[0].square().sum(dim=(-2, -1)) for fit in ((z, spread), (other, wider))]
    # The first solution may owe its small error to having trained on these pairs, so it never stands alone.
    return torch.where((errors[1] < errors[0]).unsqueeze(-1), other, (z + other) / 2)


def solve_validated(
    task_network: LinearTaskNetwork, prior: Prior, examples: Rows
) -> tuple[Embedding, Float[Tensor, "block row latent"]]:
    """One mapping from blocks of pairs, and each target less what the other blocks predict for it.

    The free weights' spreads are scaled by whatever makes those errors smallest.
    """
    blocks, spread = examples.x.shape[:2], prior.free_spread()
    assert spread is not None
    flat = examples.each(lambda tensor: tensor.flatten(0, 1))
    regression = _Regression(
        task_network, prior, None, *_unexplained(task_network, prior, nn.Identity(), flat, prior.mean)
    )
    z = regression.solve(spread)
    errors = regression.left_out(z, spread, _ANY_SCALE, blocks[1])
    best = int(errors.square().sum(dim=(1, 2)).argmin())
    if _ANY_SCALE[best] != 1:
        z = regression.solve(spread * _ANY_SCALE[best])
    return z, errors[best].unflatten(0, blocks).float()


def _unexplained(
    task_network: LinearTaskNetwork, prior: Prior, decoder: nn.Module, examples: Rows, start: Embedding
) -> tuple[Float[Tensor, "*#task row feature"], Float[Tensor, "*task row target"]]:
    """The examples' features, and what `start` leaves of their targets. Both are zero in masked rows."""
    features = task_network.features(examples.x, free=prior.log_free_spread is not None)
    expected = offset(decoder) + task_network.outputs(start, features, getattr(decoder, "weight", None))
    shape = torch.broadcast_shapes(expected.shape[:-1], examples.y.shape[:-1])
    residuals = examples.y - observed(expected.expand(*shape, -1), examples)
    if examples.mask is None:
        return features, residuals
    return features * examples.mask.unsqueeze(-1), residuals * examples.mask.unsqueeze(-1)


@dataclass(frozen=True)
class _Regression:
    """The solve for an embedding that has free weights."""

    task_network: LinearTaskNetwork
    prior: Prior
    readout: Readout
    features: Float[Tensor, "*#task row feature"]
    residuals: Float[Tensor, "*task row target"]

    def solve(self, spread: Spread) -> Embedding:
        """Integrating the free weights out correlates the rows. Undo that, solve for the core, and then let
        the free weights explain what the core leaves.
        """
        task_network, readout = self.task_network, self.readout
        features, residuals = whiten(self.features, self.residuals, spread.unsqueeze(-2))
        core = ridge(task_network.basis(features, readout), residuals, self.prior.root())
        free = spread.square().unsqueeze(-1) * (
            features.mT @ (residuals - task_network.outputs(core, features, readout))
        )
        if readout is not None:
            free = free @ torch.linalg.solve(readout @ readout.T, readout)
        return torch.cat([self.prior.mean + core, free.flatten(-2)], dim=-1)

    def left_out(
        self, z: Embedding, spread: Spread, scales: tuple[float, ...] = (1.0,), block: int = 1
    ) -> Float[Tensor, "scale *task row target"]:
        """Each row's error when the free weights are solved without its block of rows, and z's core is kept."""
        left = self._left_by(z, self.task_network.latent)
        return left_out_errors(self.features * spread.unsqueeze(-2), left, scales, block)

    def likeliest_spread(self, z: Embedding, spread: Spread, rows: int | Int[Tensor, "*#task"]) -> Spread:
        """`spread`, or it widened (all together, and the products' further) if the evidence is convincing."""
        task_network = self.task_network
        shapes = spread.repeat(len(_PRODUCT_FACTORS), 1)
        shapes[:, 1 + task_network.latent : task_network.feature_count] *= spread.new_tensor(_PRODUCT_FACTORS)[:, None]
        left = self._left_by(z, 1)  # the identity entry alone, since the learned ones have seen the trained pairs
        costs = torch.cat([evidence_costs(self.features * shape, left, _WIDER, rows) for shape in shapes])
        least, best = costs.min(dim=0)
        spreads = (shapes.unsqueeze(1) * spread.new_tensor(_WIDER)[:, None]).flatten(0, 1)
        return spreads[torch.where(least < costs[0] - _CONVINCING, best, 0)]

    def _left_by(self, z: Embedding, entries: int) -> Float[Tensor, "*task row target"]:
        """What the first entries of z's core leave unexplained."""
        core = functional.pad(z[..., :entries] - self.prior.mean[:entries], (0, self.task_network.latent - entries))
        return self.residuals - self.task_network.outputs(core, self.features, self.readout)
