"""Trains a policy with memory to play bandits, by actor-critic.

The policy sees only its last arm, that arm's reward and the time. The papers train by TRPO or A3C; this
is one on-policy step for each batch, with generalised advantages. The critic, which only training uses,
knows more than theirs: it reads each arm's wins and pulls, and rewards are replaced by their expectations
given those. That leaves the objective as it was and removes most of the gradient's noise.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from homm import processes
from homm.data.episodes import Bandits
from homm.learners.base import Learner, Losses, Stage, one_cycle
from homm.nn.layers import mlp
from homm.settings import Natural, Settings

Arms = Int[Tensor, "bandit pull"]
Observations = Float[Tensor, "bandit pull observation"]


@dataclass(frozen=True)
class PolicySettings(Settings):
    arms: int = 5
    pulls: int = 100
    hidden: int = 48
    steps: Natural = 2500
    tasks_per_step: int = 128
    learning_rate: float = 8e-3
    trace_decay: float = 0.5
    entropy: float = 0.003


class Critic(nn.Module):
    """The reward still to come, beyond what the arm that looks best now would give. It treats arms alike."""

    def __init__(self) -> None:
        super().__init__()
        self.each, self.whole = mlp([4, 16, 16], "silu"), mlp([17, 32, 1], "silu")

    def forward(
        self, means: Float[Tensor, "bandit pull arm"], tries: Float[Tensor, "bandit pull arm"]
    ) -> Float[Tensor, "bandit pull"]:
        pulls = means.shape[1]
        left = torch.arange(pulls, 0, -1, device=means.device).expand(len(means), -1)
        best, time = means.amax(-1), (left / pulls).sqrt().unsqueeze(-1)
        spreads = (means * (1 - means) / (tries + 3)).sqrt()
        arms = torch.stack([4 * (means - best.unsqueeze(-1)), 6 * spreads, means, time.expand_as(means)], dim=-1)
        gain = self.whole(torch.cat([self.each(arms).mean(-2), time], dim=-1)).squeeze(-1)
        return left * best + 0.05 * (left - 1) * gain


class Policy(Learner[Bandits]):
    """A subclass gives logits for the arms: one pull at a time in play, and for a whole history in training."""

    settings: PolicySettings
    defaults: ClassVar[PolicySettings]

    def __init__(self, settings: PolicySettings) -> None:
        super().__init__()
        self.settings, self.critic = settings, Critic()
        self.observation_size = 2 * settings.arms + 1

    @abstractmethod
    def forward(self, observations: Observations) -> Float[Tensor, "bandit pull arm"]:
        """Each pull's logits, from the observations up to it."""

    @abstractmethod
    def advance(
        self, observation: Float[Tensor, "bandit observation"], memory: Any
    ) -> tuple[Float[Tensor, "bandit arm"], Any]:
        """The next logits, and the memory after them. It starts as None."""

    def observe(self, arms: Int[Tensor, "*batch"], rewards: Float[Tensor, "*batch"], done: Any) -> Tensor:
        """Which arm won or lost, and the share of the pulls that are done."""
        outcome = functional.one_hot(2 * arms + rewards.long(), self.observation_size).float()
        outcome[..., -1] = done / self.settings.pulls
        return outcome

    @torch.no_grad()
    def play(self, bandits: Bandits, explore: bool = False) -> Arms:
        """The arms that it pulls: its favourite each time, or with `explore` one drawn by its probabilities."""
        observation, memory, chosen = bandits.means.new_zeros(len(bandits), self.observation_size), None, []
        for done, (luck, dice) in enumerate(zip(bandits.luck.T, bandits.dice.T, strict=True), 1):
            logits, memory = self.advance(observation, memory)
            arms = (logits.softmax(-1).cumsum(-1)[:, :-1] < dice[:, None]).sum(-1) if explore else logits.argmax(-1)
            observation = self.observe(arms, luck < bandits.means.gather(1, arms[:, None])[:, 0], done)
            chosen.append(arms)
        return torch.stack(chosen, dim=1)

    def losses(self, batch: Bandits, stage: str) -> Losses:
        return dict(zip(("policy", "critic", "regret"), processes.shared(self._losses, batch).mean(0), strict=True))

    def _losses(self, bandits: Bandits) -> Float[Tensor, "bandit 3"]:
        settings, arms = self.settings, self.play(bandits, explore=True)
        rewards, done = bandits.rewards(arms), torch.arange(1, settings.pulls + 1, device=arms.device)
        chances = self(functional.pad(self.observe(arms, rewards, done), (0, 0, 1, -1))).log_softmax(-1)

        pulled = functional.one_hot(arms, settings.arms).float()
        tries, wins = (functional.pad(own.cumsum(1), (0, 0, 1, -1)) for own in (pulled, pulled * rewards[..., None]))
        means = (wins + 1) / (tries + 2)
        values, expected = self.critic(means, tries), (means * pulled).sum(-1)
        with torch.no_grad():
            # The value after a pull is averaged over its two outcomes, so luck drops out of the advantage.
            won, lost = (
                functional.pad(self.critic(*(functional.pad(own, (0, 0, 1, -1)) for own in after))[:, 1:], (0, 1))
                for after in (((wins + pulled * gain + 1) / (tries + pulled + 2), tries + pulled) for gain in (1, 0))
            )
            surprises = expected + expected * won + (1 - expected) * lost - values
            lags = done - done[:, None]
            advantages = surprises @ torch.where(lags >= 0, settings.trace_decay ** lags.clamp(min=0), 0).T
            targets = values + surprises @ torch.where(lags >= 0, 0.95 ** lags.clamp(min=0), 0).T
        entropy = -(chances.exp() * chances).sum(-1)
        actor = -((chances * pulled).sum(-1) * advantages + settings.entropy * entropy).mean(-1)
        regret = bandits.means.amax(-1) * settings.pulls - bandits.means.gather(1, arms).sum(-1)
        return torch.stack([actor, 0.1 * (values - targets).square().mean(-1), regret], dim=-1)

    def stages(self) -> list[Stage]:
        settings = self.settings
        return [one_cycle("training", settings.steps, [{"params": self.parameters(), "lr": settings.learning_rate}])]
