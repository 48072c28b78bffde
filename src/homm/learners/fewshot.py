"""What the few-shot learners share: a backbone, two stages of training, and `adapt` and `answer`."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from homm import processes
from homm.backbones.encoder import Encoder
from homm.episodes import Episodes, PooledEpisodes, Rows
from homm.learners.base import Learner, Losses, Stage, one_cycle
from homm.settings import Checked

State = dict[str, Float[Tensor, "task ..."]]
"""All that a learner keeps of some tasks' examples."""
Features = Float[Tensor, "task row ..."]
Outputs = Float[Tensor, "task row output"]
BACKBONE, EPISODES = "backbone", "episodes"
PAIRS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Recipe(Checked):
    """The settings of every few-shot learner; docs/few-shot.md explains each."""

    may_be_zero = ("steps", "backbone_steps")

    # The backbone, and its stage of wide episodes scored by prototypes.
    width: int = 64
    depth: int = 2
    normalise: bool = True
    mixed_precision: bool = True
    backbone_steps: int = 8000
    backbone_ways: int = 120
    backbone_shots: int = 1
    backbone_learning_rate: float = 1e-2
    backbone_decay: float = 0.1
    jitter: float = 1.0

    # The learner's own stage.
    steps: int = 1500
    ways: int = 5
    shots: int = 5
    queries: int = 2
    tasks_per_step: int = 32
    inputs_per_step: int = 240
    learning_rate: float = 2e-3
    backbone_share: float = 0.0


@dataclass(frozen=True)
class Goal:
    """What a learner outputs: a score for each of at most `size` classes, or `size` numbers."""

    size: int
    classify: bool


Settings = TypeVar("Settings", bound=Recipe)


class FewShot(Learner[PooledEpisodes], Generic[Settings]):
    """A subclass builds its modules in `build`, and says how to `adapt` to examples and `answer` queries."""

    settings: Settings
    defaults: ClassVar[Recipe]
    for_regression: ClassVar[dict[str, Any] | None] = None
    """The settings that differ for regression, or None if the learner only classifies."""
    fixed_ways = False
    """Whether it has an output for each class, and so a most that it can tell apart."""
    ordered = False
    """Whether it reads its examples as a sequence."""

    def __init__(self, encoder: Encoder, goal: Goal, settings: Settings) -> None:
        super().__init__()
        self.encoder, self.goal, self.settings = encoder, goal, settings
        encoder.mixed_precision = settings.mixed_precision
        self.prototype_log_scale = nn.Parameter(torch.tensor(-1.5))
        self.build()

    def build(self) -> None:
        """Create the learner's own modules."""

    @abstractmethod
    def adapt(self, examples: Rows) -> State:
        """`examples.x` is embedded. Tasks have equal numbers of rows, and never see one another."""

    @abstractmethod
    def answer(self, state: State, queries: Features) -> Outputs:
        """Logits, or standardised targets. No query may affect another's."""

    @property
    def most_ways(self) -> int | None:
        return self.goal.size if self.fixed_ways else None

    def rows_at_once(self, examples: int) -> int:
        """How many rows to take in one pass, over all tasks, when each task has this many examples."""
        return max(1, PAIRS_AT_ONCE // examples)

    def embed(self, x: Float[Tensor, "input ..."]) -> Float[Tensor, "input ..."]:
        """The work that depends on one input alone, and so is done once however many episodes use it."""
        return self.encoder(x)

    def task_losses(self, episodes: Episodes) -> Float[Tensor, " task"]:
        return self.errors(self.answer(self.adapt(episodes.examples), episodes.probes.x), episodes.probes.y).mean(-1)

    def errors(self, outputs: Outputs, y: Outputs) -> Float[Tensor, "task row"]:
        if self.goal.classify:
            return -(outputs[..., : y.shape[-1]].log_softmax(-1) * y).sum(-1)
        return (outputs - y).square().mean(-1)

    def weights(self, y: Outputs) -> Float[Tensor, "task row"]:
        """Each example's share of its task, such that classes count alike however uneven they are."""
        if self.goal.classify:
            return balanced(y).sum(-1) / y.shape[-1]
        return torch.full_like(y[..., 0], 1 / y.shape[-2])

    def padded(self, y: Outputs) -> Outputs:
        """Targets for a learner that has `goal.size` outputs, when a task has fewer classes."""
        return functional.pad(y, (0, self.goal.size - y.shape[-1]))

    def losses(self, batch: PooledEpisodes, stage: str) -> Losses:
        # A backbone that has been trained keeps its statistics while the learner is fitted to it.
        share = 1 if stage == BACKBONE else self.settings.backbone_share
        for part in self.encoder.children():
            part.train(share >= 1)
        for layer in self.encoder.modules():
            if isinstance(layer, nn.RNNBase) and share > 0:
                layer.train()  # cuDNN cannot differentiate it in eval mode
        if stage == BACKBONE:
            wide = looked_up(batch.episodes, self.encoder(batch.pool))
            logits = self.closeness(prototypes(wide.examples), wide.probes.x)
            return {BACKBONE: self.errors(logits, wide.probes.y).mean()}
        with torch.set_grad_enabled(self.settings.backbone_share > 0):
            features = self.embed(batch.pool)
        return {EPISODES: processes.shared(self.task_losses, looked_up(batch.episodes, features)).mean()}

    def closeness(self, centres: Float[Tensor, "task way feature"], queries: Features) -> Outputs:
        """Minus the squared distance, times a learned scale, less a term that is the same for every class."""
        return self.prototype_log_scale.exp() * (2 * queries @ centres.mT - centres.square().sum(-1).unsqueeze(-2))

    def stages(self) -> list[Stage]:
        settings, shared = self.settings, list(self.encoder.parameters())
        own = [p for name, p in self.named_parameters() if not name.startswith("encoder.")]
        first: list[dict[str, Any]] = [
            {"params": [p for p in shared if p.ndim > 1], "weight_decay": settings.backbone_decay},
            {"params": [self.prototype_log_scale, *(p for p in shared if p.ndim <= 1)]},
        ]
        second = [
            {"params": own, "lr": settings.learning_rate},
            {"params": shared, "lr": settings.learning_rate * settings.backbone_share},
        ]
        rate = {"lr": settings.backbone_learning_rate}
        return [
            one_cycle(BACKBONE, settings.backbone_steps, [group | rate for group in first], clip=None),
            one_cycle(EPISODES, settings.steps, second),
        ]


def balanced(y: Float[Tensor, "task row way"]) -> Float[Tensor, "task row way"]:
    """One-hot labels divided by the size of their class."""
    return y / y.sum(dim=-2, keepdim=True).clamp(min=1)


def prototypes(examples: Rows) -> Float[Tensor, "task way feature"]:
    return balanced(examples.y).mT @ examples.x


def looked_up(episodes: Episodes, features: Float[Tensor, "input ..."]) -> Episodes:
    """Episodes with each position replaced by its features."""

    def rows(own: Rows) -> Rows:
        return replace(own, x=features.index_select(0, own.x.flatten()).unflatten(0, own.x.shape))

    return Episodes(rows(episodes.examples), rows(episodes.probes))
