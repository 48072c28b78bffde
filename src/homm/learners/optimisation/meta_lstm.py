"""The meta-learner LSTM (Ravi & Larochelle 2017): a classifier's weights are the cell state of an LSTM.

Each weight moves as `forget * weight - rate * gradient`. The two gates come from an LSTM that sees that
weight's gradient and the loss, and the first cell state is learned. As in the paper, no gradient flows
through those two. Unlike the paper's, the adapted network is one linear layer on the backbone's features.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from homm.data.episodes import Rows
from homm.learners.fewshot import Features, FewShot, FewShotSettings, Outputs, State
from homm.learners.optimisation.coordinates import log_and_sign


@dataclass(frozen=True)
class MetaLstmSettings(FewShotSettings):
    inner_steps: int = 4
    hidden: int = 12


class MetaLstm(FewShot[MetaLstmSettings]):
    takes_masks = True
    defaults = MetaLstmSettings(steps=600, tasks_per_step=16, learning_rate=1e-2)

    def build(self) -> None:
        self.start = nn.Parameter(torch.zeros(self.encoder.size + 1))
        self.reader = nn.LSTMCell(4, self.settings.hidden)
        self.gates = nn.Linear(self.settings.hidden + 3, 2)
        nn.init.normal_(self.gates.weight, std=0.01)
        with torch.no_grad():  # it starts as gradient descent: the forget gate is near 1, and the rate is small
            self.gates.bias.copy_(torch.tensor([4.0, -2.0]))

    def adapt(self, examples: Rows) -> State:
        x, y, row_weights = functional.pad(examples.x, (0, 1), value=1.0), examples.y, self.weights(examples)
        weights = self.start.expand(len(y), y.shape[-1], -1)
        gates, memory = weights.new_zeros(*weights.shape, 2), None
        for _ in range(self.settings.inner_steps):
            with torch.no_grad():
                outputs = self.among_present(x @ weights.mT, examples)
                loss = (self.errors(outputs, y) * row_weights).sum(-1)
                residuals = outputs.softmax(-1) - y  # the gradient of the cross-entropy in the logits
                gradients = (residuals * row_weights.unsqueeze(-1)).mT @ x
                inputs = torch.cat(
                    [log_and_sign(gradients), log_and_sign(loss[:, None, None].expand_as(gradients))], -1
                )
            memory = self.reader(inputs.flatten(0, 2), memory)
            gates = self.gates(torch.cat([memory[0].unflatten(0, weights.shape), weights[..., None], gates], -1))
            gates = gates.sigmoid()
            weights = gates[..., 0] * weights - gates[..., 1] * gradients
        return {"weights": weights}

    def answer(self, state: State, queries: Features) -> Outputs:
        return functional.pad(queries, (0, 1), value=1.0) @ state["weights"].mT
