"""Meta networks (Munkhdalai & Yu 2017): loss gradients on the examples are turned into fast weights.

Fast weights for the whole task change the representation. Fast weights for each example go into a memory,
from which a query takes a mixture by attention and adds it to the base learner. Unlike the paper's, the
representation and the base learner are each one augmented layer on the backbone's features, and the
task's fast weights come from the mean gradient, where the paper reads the gradients with an LSTM.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from homm.data.episodes import Rows
from homm.learners.fewshot import Features, FewShot, FewShotSettings, Outputs, State
from homm.learners.optimisation.coordinates import log_and_sign
from homm.nn.layers import mlp


@dataclass(frozen=True)
class MetaNetSettings(FewShotSettings):
    hidden: int = 16


class MetaNet(FewShot[MetaNetSettings]):
    fixed_ways = True
    takes_masks = True
    defaults = MetaNetSettings(steps=1200, tasks_per_step=24, learning_rate=5e-3)

    def build(self) -> None:
        size, hidden = self.encoder.size, self.settings.hidden
        self.slow_representation = nn.Linear(size, hidden)
        self.auxiliary = nn.Linear(hidden, self.signature.outputs)
        self.to_key = nn.Linear(hidden, size, bias=False)
        nn.init.normal_(self.to_key.weight, std=0.01)
        self.base_input = nn.Linear(size, hidden)
        self.slow_base = nn.Linear(hidden, self.signature.outputs)
        self.task_generator, self.example_generator = (mlp([2, 12, 12, 1], "leaky_relu") for _ in range(2))
        self.log_sharpness = nn.Parameter(torch.tensor(2.8))

    def adapt(self, examples: Rows) -> State:
        x, y, row_weights = examples.x, self.padded(examples.y), self.weights(examples)
        with torch.no_grad():  # gradients of the two cross-entropies, at the slow weights
            hidden = self.slow_representation(x).relu()
            hidden_gradients = (self.auxiliary(hidden).softmax(-1) - y) @ self.auxiliary.weight * (hidden > 0)
            task_gradient = x.mT @ (hidden_gradients * row_weights.unsqueeze(-1))
            hidden = self._base_hidden(x)
            example_gradients = hidden.unsqueeze(-1) * (self.slow_base(hidden).softmax(-1) - y).unsqueeze(-2)
        fast = self.task_generator(log_and_sign(task_gradient)).squeeze(-1) / x.shape[-1]
        memory = self.example_generator(log_and_sign(example_gradients)).flatten(2)
        return {"fast": fast, "keys": self._keys(x, fast), "memory": memory, "shares": row_weights.unsqueeze(1)}

    def answer(self, state: State, queries: Features) -> Outputs:
        cosines = self._keys(queries, state["fast"]) @ state["keys"].mT
        attention = (self.log_sharpness.exp() * cosines + state["shares"].log()).softmax(-1)
        fast = (attention @ state["memory"]).unflatten(-1, (self.settings.hidden, -1))
        hidden = self._base_hidden(queries)
        return self.slow_base(hidden) + (hidden.unsqueeze(-1) * fast).sum(-2)

    def _keys(self, x: Features, fast: Float[Tensor, "task feature hidden"]) -> Features:
        """Layer augmentation: the slow and the fast layer each pass the ReLU, and are then added."""
        return functional.normalize(x + self.to_key(self.slow_representation(x).relu() + (x @ fast).relu()), dim=-1)

    def _base_hidden(self, x: Features) -> Float[Tensor, "task row hidden"]:
        return self.base_input(x).sigmoid()
