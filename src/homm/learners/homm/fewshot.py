"""HoMM as a few-shot learner, which joins the three families.

The backbone is a learned metric. M optimises: it solves for the embedding that best explains the
examples. H is a model that turns the embedding into weights. A task has one embedding for each class,
against the rest, and all of them share one factorisation.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from homm.episodes import Rows
from homm.learners.fewshot import Features, FewShot, Outputs, Recipe, State
from homm.learners.homm.network import Engine, Level
from homm.learners.homm.settings import Settings
from homm.learners.homm.solved import Prior


@dataclass(frozen=True)
class HommRecipe(Recipe):
    latent: int = 96


class FewShotHomm(FewShot[HommRecipe]):
    defaults = HommRecipe(steps=500, ways=10, tasks_per_step=8, learning_rate=1e-4, backbone_share=0.5)

    def build(self) -> None:
        latent = self.settings.latent
        self.input_encoder = nn.Linear(self.encoder.size, latent, bias=False)
        nn.init.orthogonal_(self.input_encoder.weight, gain=0.25)
        self.engine = Engine(Settings(latent=latent, products=8, tests=1))
        readout = nn.Linear(latent, 1)
        self.level = Level(readout)
        self.level.prior = Prior.of_tasks(latent)
        self.log_confidence = nn.Parameter(torch.tensor(3.5))
        # At first each coordinate of z weighs one coordinate of the input, which is ridge regression on it.
        with torch.no_grad():
            readout.weight.copy_(torch.eye(1, latent))
            readout.bias.zero_()
            entries = self.engine.task_network.get_parameter("learned_entries").zero_()
            entries[:, 2 : 1 + latent, 0] = torch.eye(latent - 1)

    def rows_at_once(self, examples: int) -> int:
        return 4096

    def adapt(self, examples: Rows) -> State:
        y = examples.y
        against_rest = (y - 1 / y.shape[-1]).mT.unsqueeze(-1)
        # A row's mask multiplies it, so its square is the row's weight.
        mask = (self.weights(y) * y.shape[-2]).sqrt().unsqueeze(1)
        return {"embedding": self.engine.infer(self.level, Rows(self._latents(examples.x), against_rest, mask))}

    def answer(self, state: State, queries: Features) -> Outputs:
        scores = self.engine.perform(self.level, state["embedding"], self._latents(queries))
        return self.log_confidence.exp() * scores.squeeze(-1).mT

    def _latents(self, features: Features) -> Float[Tensor, "task 1 row latent"]:
        return self.input_encoder(features).unsqueeze(1)
