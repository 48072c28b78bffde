"""Gaussian beliefs about tasks' embeddings, and how a condition's own are estimated from its rows."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from homm.learners.homm.ridge import posterior_covariance
from homm.learners.homm.solved import Prior

Matrices = Float[Tensor, "*#task latent latent"]
Vectors = Float[Tensor, "task latent"]
LEAST_NOISE = 1e-6
PRIOR_TASKS = 3.0  # what the network's prior counts for, beside a condition's own tasks


@dataclass(frozen=True)
class Belief:
    """A Gaussian over embeddings, for each task or shared by all."""

    mean: Float[Tensor, "*#task latent"]
    covariance: Matrices

    def updated(self, gram: Matrices, moments: Vectors, noise: float) -> Belief:
        """After seeing rows: the solved M, with this belief as its prior."""
        jitter = 1e-9 * torch.eye(self.mean.shape[-1]) * (1e-6 + trace(self.covariance)[..., None, None])
        covariance = posterior_covariance(gram / noise, torch.linalg.cholesky(self.covariance + jitter))
        surprise = (moments - (gram @ self.mean.unsqueeze(-1)).squeeze(-1)) / noise
        return Belief(self.mean + (covariance @ surprise.unsqueeze(-1)).squeeze(-1), covariance)


@dataclass(frozen=True)
class Expectation:
    """What a condition's tasks are like before their rows are seen."""

    belief: Belief
    noise: float
    known: Float[Tensor, "known latent"] | None = None
    """The condition's tasks that are well measured, if there are many."""
    usual_doubt: float = 0.0

    def near(self, gram: Matrices, posterior: Belief) -> Belief:
        """For each task, a prior from the known tasks, with more weight on those that look like its rows."""
        assert self.known is not None
        # How far each known task's values at these rows are from the task's, in units of the prior's spread.
        apart = self.known - posterior.mean.unsqueeze(1)
        pulled = apart @ gram / self.noise
        distances = ((apart - pulled @ posterior.covariance) * pulled).sum(dim=-1)
        weights = (distances.clamp(min=0) + distances.median(dim=1, keepdim=True).values / 8 + 1e-9) ** -2
        weights = weights / weights.sum(dim=1, keepdim=True)
        mean = weights @ self.known
        deviations = self.known - mean.unsqueeze(1)
        general = (PRIOR_TASKS * weights.square().sum(dim=1)).clamp(max=1)[:, None, None]
        local = (deviations * weights.unsqueeze(-1)).mT @ deviations
        return Belief(mean, (1 - general) * local + general * self.belief.covariance)


def estimate(
    prior: Prior, gram: Matrices, moments: Vectors, squares: Float[Tensor, " task"], values: int
) -> Expectation:
    """By expectation-maximisation, from the sums of products of this many values, starting at the network's prior."""

    def misfit(z: Vectors) -> Float[Tensor, ""]:
        return (squares + (((gram @ z.unsqueeze(-1)).squeeze(-1) - 2 * moments) * z).sum(dim=-1)).sum()

    root = prior.root().detach().double()
    general = Belief(prior.mean.detach().double(), root @ root.T)
    # The network's prior is in units of the noise, so the noise is what its fit leaves unexplained.
    z = general.updated(gram, moments, 1.0).mean
    shift = (moments - gram @ general.mean) * (z - general.mean)
    noise = max(LEAST_NOISE, float(misfit(general.mean.expand_as(z)) - shift.sum()) / values)
    belief = Belief(general.mean, general.covariance * noise)
    fallback = belief.covariance
    for _ in range(3):
        tasks = belief.updated(gram, moments, noise)
        deviations = tasks.mean - tasks.mean.mean(dim=0)
        scatter = deviations.T @ deviations + tasks.covariance.sum(dim=0)
        belief = Belief(tasks.mean.mean(dim=0), (scatter + PRIOR_TASKS * fallback) / (len(z) + PRIOR_TASKS))
        noise = max(LEAST_NOISE, float(misfit(tasks.mean) + (gram * tasks.covariance).sum()) / values)
    return Expectation(belief, noise)


def trace(matrices: Matrices) -> Float[Tensor, "*task"]:
    return matrices.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
