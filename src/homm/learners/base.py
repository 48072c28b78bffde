"""The contract between a learner and the training loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from jaxtyping import Float
from torch import Tensor, nn
from torch.optim import Optimizer

from homm.episodes import Tensors

Batch = TypeVar("Batch", bound=Tensors)
Losses = dict[str, Float[Tensor, ""]]


@dataclass(frozen=True)
class Update:
    """An optimiser over some parameter groups, and when and how fast it moves."""

    optimiser: Optimizer
    schedule: Callable[[int], float]
    """The factor on every group's learning rate at a step of the stage."""
    applies: Callable[[Losses], bool] = lambda losses: True
    """Whether to step after a batch that gave these losses."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training, such as a warm-up or the main run."""

    name: str
    steps: int
    updates: tuple[Update, ...]
    clip: float | None = None
    """The largest gradient norm."""


class Learner(nn.Module, ABC, Generic[Batch]):
    """Anything that the loop can train. What must survive a checkpoint belongs in `state_dict`."""

    @abstractmethod
    def stages(self) -> list[Stage]:
        """The stages in order, with fresh optimisers."""

    @abstractmethod
    def losses(self, batch: Batch, stage: str) -> Losses:
        """Named losses on a batch, each a mean over its tasks. Their sum is minimised."""
