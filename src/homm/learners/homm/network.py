"""The HoMM network: section 3 of Lampinen & McClelland 2019.

I is `input_encoder`. Each level has its T (`target_encoder`) and its O (`decoder`). M, H and F are the
`Engine`, which every level shares.
"""

from __future__ import annotations

from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from homm.episodes import Rows, Signature
from homm.errors import InputError
from homm.language import Grammar
from homm.learners.homm.language_encoders import KernelEncoder, RecurrentEncoder
from homm.learners.homm.pooled import PooledMetaNetwork
from homm.learners.homm.settings import Settings
from homm.learners.homm.solved import Prior, solve
from homm.learners.homm.task_networks import TASK_NETWORKS, DeepTaskNetwork, Embedding, LinearTaskNetwork
from homm.networks import Columns, Standardise, activation, mixed_precision, mlp

Latents = Float[Tensor, "*#task row latent"]


class Level(nn.Module):
    """What tells basic tasks, mappings and questions apart: how targets enter Z and outputs leave it."""

    def __init__(self, decoder: nn.Module, target_encoder: nn.Module | None = None, gain: float = 1.0) -> None:
        """Without a `target_encoder`, T is the transpose of a linear `decoder`, times `gain`."""
        super().__init__()
        self.gain = gain
        self.decoder = decoder
        self.target_encoder = target_encoder
        self.prior: Prior | None = None

    def embed_targets(self, examples: Rows) -> Latents:
        """T. Without an encoder of its own it is tied to O."""
        y = examples.y
        if self.target_encoder is None:
            if not isinstance(self.decoder, nn.Linear):
                return y
            return y @ self.decoder.weight * self.gain
        return self.target_encoder(y, examples.actions)


class TargetEncoder(nn.Module):
    """T for targets that cannot be tied to O: a reward with its action, or the output of a user's decoder."""

    def __init__(self, signature: Signature, settings: Settings) -> None:
        super().__init__()
        self.outputs = signature.outputs
        sizes = [signature.outputs + signature.actions, *[settings.latent] * 3]
        self.layers = mlp(sizes, settings.activation)

    def forward(self, y: Float[Tensor, "*task row target"], actions: Tensor | None) -> Latents:
        if actions is not None:
            y = torch.cat([functional.one_hot(actions, self.outputs).expand(*y.shape[:-1], -1), y], dim=-1)
        return self.layers(y)


class Engine(nn.Module):
    """M, H and F. It sees only points of Z, and cannot tell whether they stand for data or for tasks."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.task_network = TASK_NETWORKS[settings.task_network](settings)
        self.meta_network = PooledMetaNetwork(settings) if settings.meta_network == "pooled" else None

    def infer(self, level: Level, examples: Rows) -> Embedding:
        """z = M({(input, target)})"""
        if self.meta_network is not None:
            return self.meta_network(examples.x, level.embed_targets(examples), examples.mask)
        assert isinstance(self.task_network, LinearTaskNetwork) and level.prior is not None
        with mixed_precision(examples.x.device, False):
            return solve(self.task_network, level.prior, level.decoder, replace(examples, x=examples.x.float()))

    def perform(self, level: Level, z: Embedding, inputs: Latents) -> Float[Tensor, "*task row output"]:
        """O(F_z(input))"""
        if self.meta_network is not None:
            return self.task_network(z, inputs, level.decoder)
        with mixed_precision(inputs.device, False):  # a solved z is right only for F as the solve saw it
            return self.task_network(z, inputs.float(), level.decoder)


class Network(nn.Module):
    """Basic tasks, meta-mappings and meta-classification, all through `Engine.infer` and `Engine.perform`."""

    def __init__(
        self,
        signature: Signature,
        settings: Settings,
        grammar: Grammar,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        latent, solved = settings.latent, settings.meta_network == "solved"
        if solved and decoder is not None and not isinstance(decoder, nn.Linear):
            raise InputError(
                f"The solved M needs a linear decoder, and the domain's is a {type(decoder).__name__}. "
                "Return a torch.nn.Linear, or use preset='compact'."
            )
        supplied = encoder, decoder
        self.columns = Columns(signature) if encoder is None else None
        self.target_scale = Standardise(1 if signature.actions else signature.outputs)
        if encoder is None:
            assert self.columns is not None
            encoder = mlp([self.columns.size, *[settings.input_width] * 2, latent], settings.activation)
            if settings.input_activation:
                encoder.append(activation(settings.activation))
        self.input_encoder = encoder
        self.engine = Engine(settings)
        self.separate_engine = None if settings.shared else Engine(settings)

        untied = not solved and (signature.actions or decoder is not None)
        gain = 1.0 if settings.unit_targets else latent**0.5
        self.basic = Level(
            decoder if decoder is not None else nn.Linear(latent, signature.outputs, bias=settings.modern),
            TargetEncoder(signature, settings) if untied else None,
            gain,
        )
        self.mapping = Level(nn.Identity())
        self.question = Level(nn.Linear(latent, 1), gain=gain)
        self.log_confidence = nn.Parameter(torch.tensor(1.5 if settings.modern else 0.0))
        self.embedding_size = latent
        if solved:
            task_network, free = self.engine.task_network, settings.free_weights
            assert isinstance(task_network, LinearTaskNetwork)
            self.basic.prior = Prior.of_tasks(latent)
            self.mapping.prior = Prior.of_relations(
                task_network, free, identity=1.0, products=settings.product_spread, tests=0.01
            )
            self.question.prior = Prior.of_relations(task_network, free, identity=0.0, products=1.0, tests=7.0)
            self.embedding_size += free * latent * task_network.free_count

        self.language_encoder: RecurrentEncoder | KernelEncoder | None = None
        if grammar.slots and settings.language_layers:
            self.language_encoder = RecurrentEncoder(grammar, settings)
        elif grammar.slots:
            self.language_encoder = KernelEncoder(grammar, latent, self.embedding_size)
        if not settings.modern:
            self._initialise_as_published(keep=[module for module in supplied if module is not None])

    def _initialise_as_published(self, keep: list[nn.Module]) -> None:
        """Glorot's weights and zero biases, and unit vectors for a T that is tied to O. H's weight heads stay."""
        heads = [module.weight_heads for module in self.modules() if isinstance(module, DeepTaskNetwork)]
        kept = set(nn.ModuleList([*keep, *heads]).modules())
        tied = [level.decoder for level in (self.basic, self.question) if level.target_encoder is None]
        for layer in self.modules():
            if isinstance(layer, nn.Linear) and layer not in kept:
                (nn.init.orthogonal_ if layer in tied else nn.init.xavier_uniform_)(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    @property
    def meta_engine(self) -> Engine:
        """The engine of the levels above the basic one: the same, except in the ablation E.1."""
        return self.separate_engine or self.engine

    def embed_inputs(self, x: Float[Tensor, "*task row input"]) -> Latents:
        return self.input_encoder(x.float() if self.columns is None else self.columns(x))

    def embed_examples(self, examples: Rows) -> Rows:
        return replace(examples, x=self.embed_inputs(examples.x), y=self.target_scale(examples.y))

    # A meta-mapping is a basic task whose data are tasks: compare these two pairs of methods.

    def infer_task(self, examples: Rows) -> Embedding:
        return self.engine.infer(self.basic, self.embed_examples(examples))

    def predict(self, task: Embedding, x: Float[Tensor, "*#task row input"]) -> Float[Tensor, "*task row output"]:
        return self.target_scale.undo(self.engine.perform(self.basic, task, self.embed_inputs(x)))

    def infer_mapping(
        self, sources: Latents, targets: Latents, mask: Bool[Tensor, "*task row"] | None = None
    ) -> Embedding:
        return self.meta_engine.infer(self.mapping, Rows(sources, targets, mask))

    def transform(self, mapping: Embedding, tasks: Latents) -> Latents:
        return self.meta_engine.perform(self.mapping, mapping, tasks)

    def infer_question(self, tasks: Latents, answers: Bool[Tensor, "*task row"]) -> Embedding:
        return self.meta_engine.infer(self.question, Rows(tasks, 2.0 * answers.unsqueeze(-1) - 1))

    def answer(self, question: Embedding, tasks: Latents) -> Float[Tensor, "*task row"]:
        """The log odds of yes."""
        outputs = self.meta_engine.perform(self.question, question, tasks)
        return outputs.squeeze(-1) * self.log_confidence.exp()
