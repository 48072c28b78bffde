"""The HoMM network of a table, seen as a basis of curves and a way to infer mappings."""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from homm.data.episodes import Rows
from homm.data.padding import CHUNK_ROWS
from homm.data.signature import Signature
from homm.learners.homm.network import Homm
from homm.learners.homm.settings import HommSettings
from homm.learners.homm.solved import solve_validated
from homm.learners.homm.task_networks import Embedding, LinearTaskNetwork
from homm.models.spec import Spec
from homm.nn.encoder import Encoder
from homm.nn.layers import seeded
from homm.nn.scaling import Scaling
from homm.tables.encoder import Feature, TableEncoder

Inputs = Float[np.ndarray, "row input"]


class Basis:
    """The network is linear in a task's embedding z: the standardised target at x is `design(x) @ z`."""

    def __init__(self, features: list[Feature], outputs: int, classes: bool, settings: HommSettings, seed: int) -> None:
        self.features, self.outputs, self.classes, self.settings = features, outputs, classes, settings
        with seeded(seed):
            scaling = Scaling(Signature(len(features), outputs), raw=True)
            encoder = Encoder(TableEncoder(features, settings.input_width, settings.latent), scaling.blank(), False)
            self.decoder = nn.Linear(settings.latent, outputs, bias=False)
            self.network = Homm(scaling, encoder, settings, decoder=self.decoder, project=False)
        self.network.spec = Spec("homm", settings, seed, "table")
        assert isinstance(self.network.engine.task_network, LinearTaskNetwork)
        self.task_network = self.network.engine.task_network

    def inputs(self, x: Inputs) -> Float[Tensor, "row feature"]:
        return torch.from_numpy(np.column_stack([feature(x) for feature in self.features])).float()

    def targets(self, y: Float[np.ndarray, " row"]) -> Float[Tensor, "row output"]:
        """Numbers stay in the user's units, and classes are one-hot encoded."""
        values = torch.tensor(y)
        return functional.one_hot(values.long(), self.outputs).double() if self.classes else values.unsqueeze(-1)

    @torch.no_grad()
    def design(self, x: Inputs) -> Float[Tensor, "row output latent"]:
        parts = self.inputs(x).split(CHUNK_ROWS)
        features = (self.task_network.features(self.network.embed_rows(part)) for part in parts)
        return torch.cat([self.task_network.basis(part, self.decoder.weight) for part in features])

    @torch.no_grad()
    def infer_mapping(
        self,
        sources: Float[Tensor, "entity pair latent"],
        targets: Float[Tensor, "entity pair latent"],
        mask: Bool[Tensor, "entity pair"],
    ) -> tuple[Embedding, Float[Tensor, "entity pair latent"]]:
        """The mapping, and its error on each entity's pairs when that entity is left out."""
        assert self.network.mapping.prior is not None
        return solve_validated(self.task_network, self.network.mapping.prior, Rows(sources, targets, mask))
