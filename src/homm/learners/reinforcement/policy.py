"""Trains a policy with memory to play bandits, by actor-critic.

The policy sees only its last arm, that arm's reward and the time. The papers train by TRPO or A3C; this
takes one on-policy step for each batch, with generalised advantage estimation (GAE; Schulman et al. 2016).
The critic, which only training uses, knows more than theirs: it reads each arm's Beta posterior, and rewards
are replaced by their posterior means. That keeps the objective and removes most of the gradient's variance.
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
    """The value function: the pulls left times the best posterior mean, plus a learned gain from exploring.

    It averages over the arms' features, so their order does not matter.
    """

    def __init__(self) -> None:
        super().__init__()
        self.each, self.whole = mlp([4, 16, 16], "silu"), mlp([17, 32, 1], "silu")

    def forward(
        self, means: Float[Tensor, "bandit pull arm"], counts: Float[Tensor, "bandit pull arm"]
    ) -> Float[Tensor, "bandit pull"]:
        pulls = means.shape[1]
        remaining = torch.arange(pulls, 0, -1, device=means.device).expand(len(means), -1)
        best, time = means.amax(-1), (remaining / pulls).sqrt().unsqueeze(-1)
        stds = (means * (1 - means) / (counts + 3)).sqrt()
        arms = torch.stack([4 * (means - best.unsqueeze(-1)), 6 * stds, means, time.expand_as(means)], dim=-1)
        gain = self.whole(torch.cat([self.each(arms).mean(-2), time], dim=-1)).squeeze(-1)
        return remaining * best + 0.05 * (remaining - 1) * gain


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
        """A one-hot code of the arm and its reward, followed by the fraction of the pulls that are done."""
        outcome = functional.one_hot(2 * arms + rewards.long(), self.observation_size).float()
        outcome[..., -1] = done / self.settings.pulls
        return outcome

    @torch.no_grad()
    def play(self, bandits: Bandits, explore: bool = False) -> Arms:
        """The arms that it pulls: the most probable each time, or with `explore` a sample from the policy."""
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
        """For each bandit: the policy gradient loss with an entropy bonus, the critic's loss, and the regret."""
        settings, arms = self.settings, self.play(bandits, explore=True)
        rewards, done = bandits.rewards(arms), torch.arange(1, settings.pulls + 1, device=arms.device)
        log_probabilities = self(_delayed(self.observe(arms, rewards, done))).log_softmax(-1)

        pulled = functional.one_hot(arms, settings.arms).float()
        counts, wins = _delayed(pulled.cumsum(1)), _delayed((pulled * rewards[..., None]).cumsum(1))
        means = (wins + 1) / (counts + 2)  # of each arm's Beta posterior, from a uniform prior
        values, expected = self.critic(means, counts), (means * pulled).sum(-1)
        with torch.no_grad():
            # The TD error δ = E[r + V(next)] - V averages over both outcomes of the pull, which lowers its variance.
            won, lost = (
                functional.pad(self.critic(*map(_delayed, after))[:, 1:], (0, 1))
                for after in (((wins + pulled * gain + 1) / (counts + pulled + 2), counts + pulled) for gain in (1, 0))
            )
            td_errors = expected + expected * won + (1 - expected) * lost - values
            # GAE: Aₜ = Σₖ λᵏ δₜ₊ₖ. The critic's targets are the λ-returns for λ = 0.95.
            lags = done - done[:, None]
            advantages = td_errors @ torch.where(lags >= 0, settings.trace_decay ** lags.clamp(min=0), 0).T
            targets = values + td_errors @ torch.where(lags >= 0, 0.95 ** lags.clamp(min=0), 0).T
        entropy = -(log_probabilities.exp() * log_probabilities).sum(-1)
        actor = -((log_probabilities * pulled).sum(-1) * advantages + settings.entropy * entropy).mean(-1)
        regret = bandits.means.amax(-1) * settings.pulls - bandits.means.gather(1, arms).sum(-1)
        return torch.stack([actor, 0.1 * (values - targets).square().mean(-1), regret], dim=-1)

    def stages(self) -> list[Stage]:
        settings = self.settings
        return [one_cycle("training", settings.steps, [{"params": self.parameters(), "lr": settings.learning_rate}])]


def _delayed(values: Float[Tensor, "bandit pull channel"]) -> Float[Tensor, "bandit pull channel"]:
    """Each pull gets the values of the one before it, and the first gets zeros."""
    return functional.pad(values, (0, 0, 1, -1))
