"""The solved M: the embedding that best explains the examples, by differentiable ridge regression."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor, nn

from homm.episodes import Rows, observed
from homm.learners.homm.ridge import evidence_costs, left_out_errors, ridge, whiten
from homm.learners.homm.task_networks import Embedding, LinearTaskNetwork, Readout, offset

# Prior parameters are stored divided by this, so that they can move far in a short run.
_SPEED = 4.0
# Factors on the prior's spreads to choose among.
_MORE_TRUST = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
_CONVINCING = 8.0  # twice the log of a likelihood ratio
_ANY_TRUST = (0.01, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0, 30.0)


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
        cls, task_network: LinearTaskNetwork, free: bool, identity: float, products: float, tests: float
    ) -> Prior:
        """Centred on `identity` times the input, and at first wide on rescalings and linear functions."""
        latent, kernel = task_network.latent, task_network.kernel
        first = torch.arange(latent) == 0
        spreads = [2.7] * (1 + latent) + [products] * task_network.products.out_features
        spreads += [tests] * task_network.tests.out_features
        sharing = (1,) * len(spreads)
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
    task_network: LinearTaskNetwork, prior: Prior, decoder: nn.Module, examples: Rows, start: Embedding | None = None
) -> Embedding:
    """The most probable z, given examples whose inputs lie in the latent space.

    With `start`, the prior is centred there, which updates an embedding with further examples.
    """
    readout = decoder.weight if isinstance(decoder, nn.Linear) else None
    start = prior.mean if start is None else start
    features, residuals = _unexplained(task_network, prior, decoder, examples, start)
    if prior.log_free_spread is None:
        design = task_network.basis(features, readout)
        if examples.actions is not None:
            design = design.take_along_dim(examples.actions[..., None, None], dim=-2)
        return start + ridge(design.double(), residuals, prior.root())

    z = _with_free_weights(task_network, prior, readout, features, residuals)
    if prior.training:
        return z
    # The prior suits the trained relations. A new one may lie far outside it and yet be plain from its
    # examples, which are then trusted more, if that makes them much more probable.
    count = features.shape[-2] if examples.mask is None else examples.mask.sum(dim=-1)
    costs = evidence_costs(*_beyond_core(task_network, prior, readout, features, residuals, z), _MORE_TRUST, count)
    least, best = costs.min(dim=0)
    trust = torch.where(least < costs[0] - _CONVINCING, features.new_tensor(_MORE_TRUST)[best], 1.0)[..., None, None]
    if (trust == 1).all():
        return z
    return _with_free_weights(task_network, prior, readout, features * trust, residuals * trust)


def solve_validated(
    task_network: LinearTaskNetwork, prior: Prior, examples: Rows
) -> tuple[Embedding, Float[Tensor, "block row latent"]]:
    """One mapping from blocks of pairs, and each target less what the other blocks predict for it.

    The examples are trusted as much as makes those errors smallest.
    """
    blocks = examples.x.shape[:2]
    flat = examples.each(lambda tensor: tensor.flatten(0, 1))
    features, residuals = _unexplained(task_network, prior, nn.Identity(), flat, prior.mean)
    z = _with_free_weights(task_network, prior, None, features, residuals)
    errors = left_out_errors(*_beyond_core(task_network, prior, None, features, residuals, z), _ANY_TRUST, blocks[1])
    best = int(errors.square().sum(dim=(1, 2)).argmin())
    if (trust := _ANY_TRUST[best]) != 1:
        z = _with_free_weights(task_network, prior, None, features * trust, residuals * trust)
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


def _with_free_weights(
    task_network: LinearTaskNetwork,
    prior: Prior,
    readout: Readout,
    features: Float[Tensor, "*#task row feature"],
    residuals: Float[Tensor, "*task row target"],
) -> Embedding:
    """Integrating the free weights out correlates the rows. Undo that, solve for the core, and then let
    the free weights explain what the core leaves.
    """
    spread = prior.free_spread()
    assert spread is not None
    features, residuals = whiten(features, residuals, spread)
    core = ridge(task_network.basis(features, readout), residuals, prior.root())
    free = spread.square().unsqueeze(-1) * (features.mT @ (residuals - task_network.outputs(core, features, readout)))
    if readout is not None:
        free = free @ torch.linalg.solve(readout @ readout.T, readout)
    return torch.cat([prior.mean + core, free.flatten(-2)], dim=-1)


@torch.no_grad()
def _beyond_core(
    task_network: LinearTaskNetwork,
    prior: Prior,
    readout: Readout,
    features: Float[Tensor, "*#task row feature"],
    residuals: Float[Tensor, "*task row target"],
    z: Embedding,
) -> tuple[Float[Tensor, "*#task row feature"], Float[Tensor, "*task row target"]]:
    """The regression that is left to the free weights if z's core is kept, with spreads of 1."""
    spread = prior.free_spread()
    assert spread is not None
    core = z[..., : task_network.latent] - prior.mean
    return features * spread, residuals - task_network.outputs(core, features, readout)
