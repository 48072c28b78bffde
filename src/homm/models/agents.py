"""The models that act, and have no examples to adapt to: bandit policies and the learned optimiser."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional

from homm.errors import InputError
from homm.learners.optimisation.learned_optimiser import LstmOptimizer
from homm.models.model import Model


class PolicyModel(Model):
    """A trained player of bandits."""

    def choose(self, arms: ArrayLike = (), rewards: ArrayLike = ()) -> int:
        """The arm to pull next, after these arms gave these rewards."""
        policy, settings = self.learner, self.spec.settings
        pulled, won = np.asarray(arms), np.asarray(rewards)
        if pulled.shape != won.shape or pulled.ndim != 1 or len(pulled) >= settings.pulls:
            raise InputError(f"Give a reward for each arm pulled, and fewer than {settings.pulls} of them.")
        if not (np.isin(pulled, range(settings.arms)).all() and np.isin(won, (0, 1)).all()):
            raise InputError(f"An arm must be a whole number from 0 to {settings.arms - 1}, and a reward 0 or 1.")
        with self.evaluating():
            seen = policy.observe(torch.tensor(pulled).long(), torch.tensor(won), torch.arange(1, len(won) + 1))
            return int(policy(functional.pad(seen, (0, 0, 1, 0)).to(self.device)[None])[0, -1].argmax())


class OptimiserModel(Model):
    """A trained optimiser."""

    def optimiser(self, parameters: Iterable[Any], lr: float = 1.0) -> torch.optim.Optimizer:
        """An ordinary optimiser of these parameters. `lr` multiplies its updates."""
        return LstmOptimizer(parameters, self.learner, lr)
