"""RL² (Duan et al. 2016; Wang et al. 2016): the state of a recurrent policy is the fast learning algorithm."""

from __future__ import annotations

from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from homm.learners.reinforcement.policy import Observations, Policy, PolicySettings
from homm.nn.layers import mlp


class Rl2(Policy):
    """An LSTM, as in Wang et al."""

    defaults = PolicySettings()

    def __init__(self, settings: PolicySettings) -> None:
        super().__init__(settings)
        self.recurrent = nn.LSTM(self.observation_size, settings.hidden, batch_first=True)
        self.output = mlp([settings.hidden, settings.hidden, settings.arms], "silu")
        # Forget gates start open, so that an arm's record lasts long enough to be found useful.
        self.recurrent.get_parameter("bias_hh_l0").data[settings.hidden : 2 * settings.hidden] += 4

    def forward(self, observations: Observations) -> Float[Tensor, "bandit pull arm"]:
        return self.output(self.recurrent(observations)[0])

    def advance(
        self, observation: Float[Tensor, "bandit observation"], memory: Any
    ) -> tuple[Float[Tensor, "bandit arm"], Any]:
        hidden, memory = self.recurrent(observation.unsqueeze(1), memory)
        return self.output(hidden[:, 0]), memory
