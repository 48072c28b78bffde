"""A few-shot learner with the scaling of its inputs and targets, and the plan that it is built from."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from homm.backbones.conv4 import Conv4
from homm.backbones.dense import Dense
from homm.backbones.encoder import Encoder
from homm.backbones.pretrained import recorded
from homm.backbones.resnet6 import ResNet6
from homm.backbones.resnet12 import ResNet12
from homm.episodes import Signature
from homm.errors import InputError
from homm.files.intensity import Window
from homm.files.pictures import Resize, window_for
from homm.learners.fewshot import FewShot, Goal, Recipe
from homm.learners.names import learner_class
from homm.networks import Columns, Standardise, seeded

OWN = "own"
CONVOLUTIONAL = ("conv4", "conv4-strided", "resnet6", "resnet12")
BUILT_IN = (*CONVOLUTIONAL, "dense")


def is_pretrained(backbone: object) -> bool:
    return isinstance(backbone, str) and backbone not in (*BUILT_IN, OWN)


@dataclass(frozen=True)
class Form:
    """What one input is."""

    shape: tuple[int, ...]
    images: bool = False
    columns: tuple[str, ...] = ()
    """The names of a data frame's columns."""
    categories: tuple[int, ...] = ()


@dataclass(frozen=True)
class Plan:
    """Everything but the weights."""

    learner: str
    backbone: str
    """A built-in one, a pretrained one, or `OWN` for a module of the user's."""
    revision: str | None
    form: Form
    goal: Goal
    settings: Recipe
    seed: int
    backbone_digest: str | None = None
    """Of a pretrained backbone's files. Without one, it is given squeezed images and its first token is taken."""
    window: Window | None = None
    """That of the training images. Without one, each was read on its own conventional scale."""

    @property
    def pretrained(self) -> bool:
        return is_pretrained(self.backbone)


class Scaling(nn.Module):
    """Standardises inputs and targets, by statistics of the training data."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan, form = plan, plan.form
        self.targets = Standardise(plan.goal.size)
        self.columns = Columns(Signature(form.shape[0 if form.images else -1], categories=form.categories))

    def measure(self, x: Tensor) -> None:
        if not self.plan.pretrained:
            self.columns.standardise.measure(x.movedim(1, -1) if self.plan.form.images else x)

    def forward(self, x: Tensor) -> Float[Tensor, "input ..."]:
        if self.plan.pretrained:
            return x
        if not self.plan.form.images:
            return self.columns(x)
        by = self.columns.standardise
        return (x - by.mean.float()[:, None, None]) / by.scale.float()[:, None, None]


class FewShotNetwork(nn.Module):
    def __init__(self, plan: Plan, backbone: nn.Module | None = None) -> None:
        super().__init__()
        self.plan, self.scaling = plan, Scaling(plan)
        self.frozen = recorded(plan.backbone, plan.revision, plan.backbone_digest) if plan.pretrained else None
        blank = torch.zeros(1, *plan.form.shape, dtype=torch.uint8 if plan.form.images else torch.float64)
        shape = tuple(self.scaling(self.frozen_features(blank, blank.device)).shape[1:])
        with seeded(plan.seed):
            encoder = Encoder(_backbone(plan, shape, backbone), shape, plan.settings.normalise)
            self.learner: FewShot[Any] = learner_class(plan.learner)(encoder, plan.goal, plan.settings)

    def frozen_features(self, x: Tensor, device: torch.device) -> Tensor:
        """A pretrained backbone's features, which stand in for the images from here on; otherwise `x`."""
        return self.frozen(x, device) if self.frozen else x

    @property
    def resize(self) -> Resize | None:
        """A pretrained backbone's own way to make images square, unless they are to have another size."""
        return self.frozen.resize if self.frozen and self.frozen.side == self.plan.form.shape[1] else None

    def window_for(self, images: list[Any]) -> Window:
        """The model's intensity window if it suits these images, and otherwise one that is measured on them."""
        if self.plan.window is not None or self.frozen:
            return window_for(images, self.plan.window)
        return window_for(images, contrast=float(self.scaling.columns.standardise.scale.mean()))


def _backbone(plan: Plan, shape: tuple[int, ...], own: nn.Module | None) -> nn.Module:
    name, width = plan.backbone, plan.settings.width
    if own is not None:
        return deepcopy(own).cpu()  # training leaves the user's module as it was
    if name in CONVOLUTIONAL and not plan.form.images:
        raise InputError(f"The {name} backbone is for images. Load them with homm.images, or use backbone='dense'.")
    if name in ("resnet6", "resnet12"):
        return (ResNet6 if name == "resnet6" else ResNet12)(shape[0], width)
    if name in CONVOLUTIONAL:
        return Conv4(shape[0], width, strided=name == "conv4-strided")
    return Dense(torch.Size(shape).numel(), width, plan.settings.depth) if name == "dense" else nn.Identity()
