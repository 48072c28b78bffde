"""M, H and F, and the T and O through which each level of tasks uses them."""

from __future__ import annotations

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from homm.data.episodes import Rows
from homm.learners.homm.pooled import PooledMetaNetwork
from homm.learners.homm.settings import HommSettings
from homm.learners.homm.solved import Prior, solve
from homm.learners.homm.task_networks import TASK_NETWORKS, Embedding, LinearTaskNetwork
from homm.nn.layers import mixed_precision, mlp

Latents = Float[Tensor, "*#task row latent"]


class Engine(nn.Module):
    """M, H and F. It sees only points of Z, and cannot tell whether they stand for data or for tasks."""

    def __init__(self, settings: HommSettings) -> None:
        super().__init__()
        self.task_network = TASK_NETWORKS[settings.task_network](settings)
        self.meta_network = PooledMetaNetwork(settings) if settings.meta_network == "pooled" else None

    def infer(self, level: Level, examples: Rows, widen: bool = False) -> Embedding:
        """z = M({(input, target)})"""
        if self.meta_network is not None:
            return self.meta_network(examples.x, level.embed_targets(examples), examples.mask)
        assert isinstance(self.task_network, LinearTaskNetwork) and level.prior is not None
        with mixed_precision(examples.x.device, False):
            unmixed = replace(examples, x=examples.x.to(level.prior.mean))
            return solve(self.task_network, level.prior, level.decoder, unmixed, widen=widen)

    def perform(self, level: Level, z: Embedding, inputs: Latents) -> Float[Tensor, "*task row output"]:
        """O(F_z(input))"""
        if level.prior is None:
            return self.task_network(z, inputs, level.decoder)
        with mixed_precision(inputs.device, False):  # a solved z is right only for F as the solve saw it
            return self.task_network(z, inputs.to(level.prior.mean), level.decoder)


class Level(nn.Module):
    """What tells basic tasks, mappings and questions apart: how targets enter Z and outputs leave it."""

    def __init__(self, decoder: nn.Module, target_encoder: nn.Module | None = None, gain: float = 1.0) -> None:
        """Without a `target_encoder`, T is the transpose of a linear `decoder`, times `gain`."""
        super().__init__()
        self.decoder, self.target_encoder, self.gain = decoder, target_encoder, gain
        self.prior: Prior | None = None

    def embed_targets(self, examples: Rows) -> Latents:
        """T"""
        if self.target_encoder is not None:
            return self.target_encoder(examples.y, examples.actions)
        return examples.y @ self.decoder.weight * self.gain if isinstance(self.decoder, nn.Linear) else examples.y


class TargetEncoder(nn.Module):
    """T for targets that cannot be tied to O: a reward with its action, or the output of a user's decoder."""

    def __init__(self, outputs: int, actions: bool, settings: HommSettings) -> None:
        super().__init__()
        self.outputs = outputs
        self.layers = mlp([outputs + actions, *[settings.latent] * 3], settings.activation)

    def forward(self, y: Float[Tensor, "*task row target"], actions: Tensor | None) -> Latents:
        if actions is not None:
            y = torch.cat([functional.one_hot(actions, self.outputs).expand(*y.shape[:-1], -1), y], dim=-1)
        return self.layers(y)
