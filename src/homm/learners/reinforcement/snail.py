"""SNAIL as a policy (Mishra et al. 2018): causal convolutions and attention over the history of play."""

from __future__ import annotations

from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from homm.learners.memory.snail_blocks import SnailBody
from homm.learners.reinforcement.policy import Observations, Policy, PolicySettings


class SnailPolicy(Policy):
    defaults = PolicySettings(hidden=12, steps=1000, tasks_per_step=64, learning_rate=5e-3)

    def __init__(self, settings: PolicySettings) -> None:
        super().__init__(settings)
        self.body = SnailBody(self.observation_size, settings.pulls, settings.hidden, settings.hidden)
        self.output = nn.Linear(self.body.size, settings.arms)

    def forward(self, observations: Observations) -> Float[Tensor, "bandit pull arm"]:
        return self.output(self.body(observations)[0])

    def advance(
        self, observation: Float[Tensor, "bandit observation"], memory: Any
    ) -> tuple[Float[Tensor, "bandit arm"], Any]:
        if memory is None:
            blank = observation.new_zeros(len(observation), self.settings.pulls, self.body.size)
            memory = 0, self.body.traces(blank)
        done, traces = memory
        outputs = self.body.follow(observation.unsqueeze(1), [trace[:, :done] for trace in traces])
        for trace, new in zip(traces, self.body.traces(outputs), strict=True):
            trace[:, done, None] = new
        return self.output(outputs[:, 0]), (done + 1, traces)
