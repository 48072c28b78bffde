"""Gaussians over task embeddings, and the empirical Bayes prior of a condition.

A task's rows follow y = Xz + noise, where X is the design matrix and z the embedding. They enter the formulas
only through `gram` = XᵀX, `moments` = Xᵀy and `squares` = yᵀy.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from homm.learners.homm.ridge import posterior_covariance
from homm.learners.homm.solved import Prior

Matrices = Float[Tensor, "*#task latent latent"]
Vectors = Float[Tensor, "task latent"]
MIN_NOISE_VARIANCE = 1e-6
PRIOR_TASKS = 3.0  # When a covariance is shrunk towards a broader one, the broader one counts as this many tasks.


@dataclass(frozen=True)
class Gaussian:
    """One Gaussian for each task, or one that all tasks share."""

    mean: Float[Tensor, "*#task latent"]
    covariance: Matrices

    def __getitem__(self, tasks: Tensor | np.ndarray) -> Gaussian:
        return Gaussian(self.mean[tasks], self.covariance[tasks])

    def __setitem__(self, tasks: Tensor | np.ndarray, value: Gaussian) -> None:
        self.mean[tasks], self.covariance[tasks] = value.mean, value.covariance

    def posterior(self, gram: Matrices, moments: Vectors, noise_variance: float) -> Gaussian:
        """Bayesian linear regression, as in the solved M: Σ' = (Σ⁻¹ + XᵀX/σ²)⁻¹ and μ' = μ + Σ'Xᵀ(y - Xμ)/σ²."""
        jitter = 1e-9 * torch.eye(self.mean.shape[-1]) * (1e-6 + trace(self.covariance)[..., None, None])
        covariance = posterior_covariance(gram / noise_variance, torch.linalg.cholesky(self.covariance + jitter))
        gradient = (moments - matvec(gram, self.mean)) / noise_variance
        return Gaussian(self.mean + matvec(covariance, gradient), covariance)


@dataclass(frozen=True)
class ConditionPrior:
    """The prior over the embeddings of a condition's tasks, and the variance of the noise in their rows."""

    gaussian: Gaussian
    noise_variance: float
    reference_tasks: Float[Tensor, "reference latent"] | None = None
    """The embeddings of the condition's well-measured tasks, if there are many."""
    median_variance: float = 0.0

    def local(self, gram: Matrices, posterior: Gaussian) -> Gaussian:
        """A prior for each task: the mean and covariance of the reference tasks, weighted by inverse distance.

        The distance is Mahalanobis's, between two tasks' values at this task's rows: (Xd)ᵀ(XΣXᵀ + σ²I)⁻¹(Xd) for
        a difference d of embeddings. Where few reference tasks carry the weight, the covariance is shrunk to Σ.
        """
        assert self.reference_tasks is not None
        differences = self.reference_tasks - posterior.mean.unsqueeze(1)
        projected = differences @ gram / self.noise_variance
        distances = ((differences - projected @ posterior.covariance) * projected).sum(dim=-1)
        weights = (distances.clamp(min=0) + distances.median(dim=1, keepdim=True).values / 8 + 1e-9) ** -2
        weights = weights / weights.sum(dim=1, keepdim=True)
        mean = weights @ self.reference_tasks
        deviations = self.reference_tasks - mean.unsqueeze(1)
        shrinkage = (PRIOR_TASKS * weights.square().sum(dim=1)).clamp(max=1)[:, None, None]
        covariance = (deviations * weights.unsqueeze(-1)).mT @ deviations
        return Gaussian(mean, (1 - shrinkage) * covariance + shrinkage * self.gaussian.covariance)


def fit_prior(
    network_prior: Prior, gram: Matrices, moments: Vectors, squares: Float[Tensor, " task"], value_count: int
) -> ConditionPrior:
    """Three steps of expectation-maximisation (EM), starting from the network's prior."""

    def squared_error(z: Vectors) -> Float[Tensor, ""]:
        return (squares + ((matvec(gram, z) - 2 * moments) * z).sum(dim=-1)).sum()

    root = network_prior.root().detach().double()
    start = Gaussian(network_prior.mean.detach().double(), root @ root.T)
    # The network's covariance is a multiple of the noise variance, whose maximum-likelihood value has a closed form.
    z = start.posterior(gram, moments, 1.0).mean
    explained = (moments - gram @ start.mean) * (z - start.mean)
    noise = max(MIN_NOISE_VARIANCE, float(squared_error(start.mean.expand_as(z)) - explained.sum()) / value_count)
    prior = start = Gaussian(start.mean, start.covariance * noise)
    for _ in range(3):
        tasks = prior.posterior(gram, moments, noise)
        deviations = tasks.mean - tasks.mean.mean(dim=0)
        scatter = deviations.T @ deviations + tasks.covariance.sum(dim=0)
        prior = Gaussian(tasks.mean.mean(dim=0), (scatter + PRIOR_TASKS * start.covariance) / (len(z) + PRIOR_TASKS))
        expected_error = float(squared_error(tasks.mean) + (gram * tasks.covariance).sum())
        noise = max(MIN_NOISE_VARIANCE, expected_error / value_count)
    return ConditionPrior(prior, noise)


def matvec(matrices: Float[Tensor, "*#batch row column"], vectors: Float[Tensor, "*#batch column"]) -> Tensor:
    return (matrices @ vectors.unsqueeze(-1)).squeeze(-1)


def trace(matrices: Matrices) -> Float[Tensor, "*task"]:
    return matrices.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
