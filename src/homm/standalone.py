"""The learners that have no examples to adapt to: bandit policies and the learned optimiser."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from homm.domains import bandits
from homm.domains.problems import FAMILIES
from homm.errors import InputError
from homm.learners.optimisation.learned_optimiser import LearnedOptimiser, LstmOptimizer
from homm.learners.reinforcement.policy import Policy
from homm.learners.reinforcement.rl2 import Rl2
from homm.learners.reinforcement.snail import SnailPolicy
from homm.networks import seeded
from homm.runs.folder import write_settings
from homm.runs.saved import Record, check_fingerprint, read_weights, reading_settings, write_weights
from homm.runs.tensors import digest
from homm.training.loop import fit
from homm.training.workplace import default_device

POLICIES: dict[str, type[Rl2 | SnailPolicy]] = {"rl2": Rl2, "snail": SnailPolicy}
OPTIMISER = "optimiser"
FOR_QUADRATICS = {"tasks_per_step": 32}
Trained = TypeVar("Trained", Policy, LearnedOptimiser)


class Standalone(Generic[Trained]):
    def __init__(self, name: str, learner: Trained, seed: int, record: Record) -> None:
        self.name, self.seed, self.record = name, seed, record
        self.learner: Trained = learner.eval()

    def write(self, folder: Path, **more: Any) -> None:
        about = {"learner": self.name, "standalone": True, "seed": self.seed, "settings": asdict(self.learner.settings)}
        write_settings(folder, {"fingerprint": digest(self.learner.state_dict()), **about, **more})
        write_weights(folder, self.learner, self.record)


class PolicyModel(Standalone[Policy]):
    """A trained player of bandits."""

    @torch.no_grad()
    def choose(self, arms: ArrayLike = (), rewards: ArrayLike = ()) -> int:
        """The arm to pull next, after these arms gave these rewards."""
        policy, settings = self.learner, self.learner.settings
        pulled, won = np.asarray(arms), np.asarray(rewards)
        if pulled.shape != won.shape or pulled.ndim != 1 or len(pulled) >= settings.pulls:
            raise InputError(f"Give a reward for each arm pulled, and fewer than {settings.pulls} of them.")
        if not (np.isin(pulled, range(settings.arms)).all() and np.isin(won, (0, 1)).all()):
            raise InputError(f"An arm must be a whole number from 0 to {settings.arms - 1}, and a reward 0 or 1.")
        seen = policy.observe(torch.tensor(pulled).long(), torch.tensor(won), torch.arange(1, len(won) + 1))
        history = torch.nn.functional.pad(seen, (0, 0, 1, 0)).to(next(policy.parameters()))
        return int(policy(history[None])[0, -1].argmax())


class OptimiserModel(Standalone[LearnedOptimiser]):
    """A trained optimiser."""

    def optimiser(self, parameters: Iterable[Any], lr: float = 1.0) -> torch.optim.Optimizer:
        """An ordinary optimiser of these parameters. `lr` multiplies its updates."""
        return LstmOptimizer(parameters, self.learner, lr)


def train_policy(name: str, seed: int, changes: Mapping[str, Any], progress: bool = True) -> PolicyModel:
    if name not in POLICIES:
        raise InputError(f"Unknown policy {name!r}; the policies are: {', '.join(POLICIES)}.")
    settings = POLICIES[name].defaults.changed(changes)
    with seeded(seed):
        policy = POLICIES[name](settings).to(default_device())
    sizes = settings.tasks_per_step, settings.arms, settings.pulls
    return PolicyModel(name, policy, seed, fit(policy, lambda step, rng: bandits.draw(*sizes, rng), seed, progress))


def train_optimiser(seed: int, changes: Mapping[str, Any], progress: bool = True) -> OptimiserModel:
    fitted = FOR_QUADRATICS if changes.get("problems") == "quadratics" else {}
    settings = LearnedOptimiser.defaults.changed({**fitted, **changes})
    with seeded(seed):
        learner = LearnedOptimiser(settings).to(default_device())
    record = fit(
        learner, lambda step, rng: FAMILIES[settings.problems].draw(settings.tasks_per_step, rng), seed, progress
    )
    return OptimiserModel(OPTIMISER, learner, seed, record)


def load_standalone(folder: Path, saved: dict[str, Any]) -> PolicyModel | OptimiserModel:
    with reading_settings(folder), seeded(0):
        name, seed = saved["learner"], saved["seed"]
        kind: Any = LearnedOptimiser if name == OPTIMISER else POLICIES[name]
        learner = kind(kind.defaults.changed(saved["settings"]))
    record = read_weights(folder, learner)
    check_fingerprint(folder, saved.get("fingerprint"), digest(learner.state_dict()))
    return (OptimiserModel if name == OPTIMISER else PolicyModel)(name, learner.to(default_device()), seed, record)
