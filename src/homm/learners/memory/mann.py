"""Memory-augmented neural networks (Santoro et al. 2016), with least-recently-used access.

An LSTM controller gives a key at each step. The key is written to the slots last read or to the least
used one, by a learned gate, and it then reads the memory by cosine. Unlike the paper's, a label arrives
with its input and not a step later, there is one head, the key also sees the input directly, and a query
reads without writing, so that it cannot affect another.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from homm.data.episodes import Rows
from homm.learners.fewshot import Features, FewShot, FewShotSettings, Outputs, State

Memory = Float[Tensor, "task slot word"]
USAGE_DECAY = 0.99


@dataclass(frozen=True)
class MannSettings(FewShotSettings):
    hidden: int = 64
    slots: int = 64
    word: int = 80


class Mann(FewShot[MannSettings]):
    fixed_ways = ordered = True
    defaults = MannSettings(steps=2000, learning_rate=4e-3)

    def build(self) -> None:
        settings, size = self.settings, self.encoder.size + self.signature.outputs
        self.controller = nn.LSTMCell(size + settings.word, settings.hidden)
        self.key = nn.Linear(settings.hidden + size, settings.word, bias=False)
        nn.init.orthogonal_(self.key.weight)
        self.write_gate = nn.Parameter(torch.tensor(-3.0))
        self.log_sharpness = nn.Parameter(torch.tensor(2.5))
        self.output = nn.Linear(settings.hidden + settings.word, self.signature.outputs)

    def adapt(self, examples: Rows) -> State:
        settings, tasks = self.settings, len(examples.x)
        slots = max(settings.slots, 2 * examples.x.shape[1])  # the memory grows so that no example is overwritten
        steps = torch.cat([examples.x, 4 * self.padded(examples.y)], dim=-1)
        memory, read = steps.new_zeros(tasks, slots, settings.word), steps.new_zeros(tasks, settings.word)
        hidden = cell = steps.new_zeros(tasks, settings.hidden)
        usage = last_read = steps.new_zeros(tasks, slots)
        gate = self.write_gate.sigmoid()
        for step in steps.unbind(1):
            hidden, cell = self.controller(torch.cat([step, read], dim=-1), (hidden, cell))
            key = self.key(torch.cat([hidden, step], dim=-1)).unsqueeze(1)
            least_used = functional.one_hot(usage.argmin(-1), slots).to(usage)
            written = gate * last_read + (1 - gate) * least_used
            memory = memory * (1 - least_used).unsqueeze(-1) + written.unsqueeze(-1) * key
            weights = self.address(memory, key)
            last_read, read = weights.squeeze(1), (weights @ memory).squeeze(1)
            usage = USAGE_DECAY * usage + (last_read + written).detach()
        return {"memory": memory, "hidden": hidden, "cell": cell, "read": read}

    def answer(self, state: State, queries: Features) -> Outputs:
        steps = functional.pad(queries, (0, self.signature.outputs))
        read, hidden, cell = (state[name].repeat_interleave(steps.shape[1], 0) for name in ("read", "hidden", "cell"))
        hidden = self.controller(torch.cat([steps.flatten(0, 1), read], -1), (hidden, cell))[0]
        hidden = hidden.unflatten(0, steps.shape[:2])
        read = self.address(state["memory"], self.key(torch.cat([hidden, steps], dim=-1))) @ state["memory"]
        return self.output(torch.cat([hidden, read], dim=-1))

    def address(self, memory: Memory, keys: Float[Tensor, "task key word"]) -> Float[Tensor, "task key slot"]:
        """Read weights: a softmax over the cosine similarities of each key with the slots."""
        # The 1 keeps an almost empty slot from matching as well as a full one.
        lengths = (memory.square().sum(-1) + 1).sqrt().unsqueeze(1)
        return (self.log_sharpness.exp() * (functional.normalize(keys, dim=-1) @ memory.mT) / lengths).softmax(-1)
