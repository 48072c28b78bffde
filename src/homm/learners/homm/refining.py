"""Tuning task embeddings on data, with every weight left alone (the paper's Appendix B)."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from homm.episodes import Rows
from homm.learners.homm.learner import task_errors
from homm.learners.homm.network import Network
from homm.learners.homm.solved import solve
from homm.learners.homm.task_networks import Embedding, LinearTaskNetwork

STEPS = 250
RELATIVE_RATE = 0.02


def refine(network: Network, start: Embedding, examples: Rows) -> Embedding:
    """The solved M finds the best embedding near `start` exactly. Otherwise descend from there."""
    task_network, prior = network.engine.task_network, network.basic.prior
    if isinstance(task_network, LinearTaskNetwork) and prior is not None:
        return solve(task_network, prior, network.basic.decoder, network.embed_examples(examples), start)
    return descend(network, start, examples, RELATIVE_RATE * start.square().mean().sqrt().item())[0]


def descend(
    network: Network,
    start: Embedding,
    examples: Rows,
    rate: float,
    scored: Rows | None = None,
    optimiser: type[torch.optim.Adam | torch.optim.SGD] = torch.optim.Adam,
) -> tuple[Embedding, Float[Tensor, "step *task"]]:
    """Gradient descent on the embeddings alone.

    Gives the embeddings that did best on `examples`, and each task's standardised error before each
    step, on `scored` if that is given.
    """
    z = start.detach().clone().requires_grad_()
    best, least = start.detach(), torch.full(start.shape[:-1], torch.inf, device=start.device)
    descent = optimiser([z], lr=rate)
    curve = []
    for _ in range(STEPS):
        with torch.enable_grad():
            errors = task_errors(network, z, examples)
            (z.grad,) = torch.autograd.grad(errors.sum(), z)
        with torch.no_grad():
            curve.append(errors.detach() if scored is None else task_errors(network, z, scored))
            best, least = torch.where((errors < least).unsqueeze(-1), z, best), torch.fmin(errors, least)
        descent.step()
    return best, torch.stack(curve)
