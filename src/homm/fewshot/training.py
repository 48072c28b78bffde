"""Meta-trains a few-shot learner, on labelled inputs or on a domain's tasks."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from homm.backbones.pretrained import pretrained
from homm.domains.base import Domain
from homm.domains.classes import Labelled, images, read_images
from homm.episodes import PooledEpisodes
from homm.errors import InputError
from homm.fewshot.model import FewShotModel
from homm.fewshot.network import BUILT_IN, OWN, FewShotNetwork, Form, Plan, is_pretrained
from homm.fewshot.saving import load_model
from homm.learners.fewshot import Goal, Recipe
from homm.learners.names import LEARNERS, learner_class
from homm.runs.folder import Location, read_settings
from homm.runs.saved import Record
from homm.training.loop import fit
from homm.training.pools import WIDE_INPUTS, ClassPools, DomainPools
from homm.training.sampling import check_sizes
from homm.training.workplace import default_device

Backbone = nn.Module | str | None
BACKBONE_SHAPE = ("width", "depth", "normalise")  # the settings that `start` passes on
SCALING_INPUTS = 4096
PASSES, LEAST_STEPS, PHOTO_SHOTS = 80, 200, 4  # passes of a stage over the inputs, at most
# By default the backbone's stage costs no more than Conv-4 does on this many images of this many pixels.
BUDGET_INPUTS, BUDGET_PIXELS = 9000 * 360, 28 * 28
COSTS = {"resnet6": 1.1, "resnet12": 20}  # of a pixel, beside Conv-4's; ResNet-6 is allowed a third more time


@dataclass(frozen=True)
class Trainee:
    """An untrained network, the source of its batches, and what went before."""

    network: FewShotNetwork
    batches: Callable[[int, np.random.Generator], PooledEpisodes]
    before: Record

    def train(self, progress: bool = True) -> FewShotModel:
        network = self.network.to(default_device())
        record = fit(network.learner, self.batches, network.plan.seed, progress, self.before.data)
        return FewShotModel(
            network, replace(record, seconds=record.seconds + self.before.seconds, data=self.before.data)
        )


def images_for(
    source: Location, backbone: Backbone, start: Location | None, size: int | None = None, encoding: str | None = None
) -> Labelled:
    """A folder or a zip of classes, decoded as this backbone, or the run to start from, takes them."""
    name = _name(backbone)
    if start is not None:
        network = _earlier(Path(start).expanduser(), backbone).network
        if not network.plan.form.images:
            raise InputError(f"{start} was not trained on images.")
        channels, side = network.plan.form.shape[:2]
        resize = network.resize if size in (None, side) else None
        return read_images(source, None, size or side, channels == 3, encoding, network.window_for, resize)
    if name is None or not is_pretrained(name):
        return images(source, size=size, encoding=encoding)
    frozen = pretrained(name)
    resize = frozen.resize if size in (None, frozen.side) else None
    return read_images(source, None, size or frozen.side, True, encoding, resize=resize)


def needs_training(learner: str, backbone: Backbone, start: Location | None, changes: Mapping[str, Any]) -> bool:
    """Only a pretrained backbone has seen none of the user's images and needs none."""
    return (
        not is_pretrained(backbone) or start is not None or bool(learner_class(learner).defaults.changed(changes).steps)
    )


def for_classes(
    data: Labelled,
    learner: str,
    seed: int,
    backbone: Backbone = None,
    start: Location | None = None,
    changes: Mapping[str, Any] = {},
) -> Trainee:
    """With `start`, the backbone is that run's, and its stage is skipped."""
    began, pictures = time.perf_counter(), data.x.dtype == torch.uint8
    form = Form(tuple(data.x.shape[1:]), pictures, data.columns)
    earlier = None if start is None else _earlier(Path(start).expanduser(), backbone)
    if earlier is not None and earlier.plan.form != form:
        raise InputError(f"{start} was trained on inputs of shape {earlier.plan.form.shape}; these are {form.shape}.")
    name = _name(backbone) or (earlier.plan.backbone if earlier else "conv4" if pictures else "dense")
    frozen = is_pretrained(name)
    if frozen and not (pictures and form.shape[0] == 3):
        raise InputError(f"The backbone {name!r} is not built in, and a pretrained one needs homm.images(colour=True).")
    settings = _class_settings(data, learner, name, earlier, changes)
    revision, digest = _version(name, earlier) if frozen else (None, None)
    plan = Plan(learner, name, revision, form, Goal(settings.ways, True), settings, seed, digest, data.window)
    network = FewShotNetwork(plan, backbone if isinstance(backbone, nn.Module) else None)
    before = Record(data=data.digest)
    if earlier is None:
        network.scaling.measure(data.x[:: math.ceil(len(data.x) / SCALING_INPUTS)])
    else:
        _take_backbone(network, earlier)
        mixed = "" if earlier.record.data == before.data else f"{earlier.record.data}+"
        before = Record(seconds=earlier.record.seconds, data=mixed + before.data)
    if settings.steps or settings.backbone_steps:
        data = replace(data, x=network.frozen_features(data.x, default_device()))
    pools = ClassPools(data, settings, deepcopy(network.scaling))
    return Trainee(network, pools, replace(before, seconds=before.seconds + time.perf_counter() - began))


def for_domain(
    domain: Domain, learner: str, seed: int, backbone: Backbone = None, changes: Mapping[str, Any] = {}
) -> Trainee:
    kind, signature = learner_class(learner), domain.signature
    if signature.actions:
        raise InputError(f"{type(domain).__name__} is learned from rewards, which only the homm learner can do.")
    if kind.for_regression is None:
        able = [name for name in LEARNERS if name == "homm" or learner_class(name).for_regression is not None]
        raise InputError(f"{learner} only classifies. For regression, use one of {', '.join(able)}.")
    if (name := _name(backbone) or "dense") not in ("dense", OWN):
        raise InputError(f"The {name} backbone is for images; a domain takes 'dense' or a module of your own.")
    common = {"backbone_steps": 0, "backbone_share": 1.0, "normalise": False, "mixed_precision": False}
    sizes = {"shots": domain.examples, "queries": 10, "tasks_per_step": 32}
    settings = kind.defaults.changed({**common, **sizes, **kind.for_regression, **changes})
    if settings.backbone_steps:
        raise InputError("backbone_steps must be 0 for regression: the backbone's stage tells classes apart.")
    form = Form((signature.inputs,), categories=signature.categories)
    plan = Plan(learner, name, None, form, Goal(signature.outputs, False), settings, seed)
    network = FewShotNetwork(plan, backbone if isinstance(backbone, nn.Module) else None)
    tasks, rng = np.asarray(domain.curriculum().tasks), np.random.default_rng(seed)
    rows = domain.sample(tasks[rng.permutation(len(tasks))[None, :1024]], 1024, rng)
    network.scaling.measure(rows.x)
    network.scaling.targets.measure(rows.y)
    scaling = deepcopy(network.scaling)  # batches are made on the CPU
    return Trainee(network, DomainPools(domain, tasks, settings, scaling, scaling.targets), Record())


def _class_settings(
    data: Labelled, learner: str, backbone: str, earlier: FewShotModel | None, changes: Mapping[str, Any]
) -> Recipe:
    """The learner's defaults, cut down to what the data can supply. What the user asked for is never cut."""
    defaults = learner_class(learner).defaults
    asked, smallest = defaults.changed(changes), int(data.counts.min())
    frozen = is_pretrained(backbone)
    fitted: dict[str, Any] = {"ways": min(defaults.ways, len(data.counts))}
    fitted["queries"] = changes.get("queries", max(1, min(defaults.queries, smallest - changes.get("shots", 1))))
    fitted["shots"] = max(1, min(defaults.shots, smallest - fitted["queries"]))
    fitted["steps"] = min(defaults.steps, max(LEAST_STEPS, PASSES * len(data.x) // asked.inputs_per_step))
    if data.turned and not frozen and hasattr(defaults, "all_orientations"):
        fitted["all_orientations"] = True
    if earlier is not None:
        fitted |= {name: getattr(earlier.plan.settings, name) for name in BACKBONE_SHAPE}
    if frozen:
        fitted |= {"backbone_steps": 0, "backbone_share": 0.0}
    elif earlier is not None:
        fitted["backbone_steps"] = 0
    elif not asked.backbone_steps:
        fitted["backbone_share"] = 1.0
    else:
        # One photo says little of its class, so prototypes are made of several.
        photos = data.x.dtype == torch.uint8 and data.x.shape[1] == 3
        shots = fitted["backbone_shots"] = max(1, min(PHOTO_SHOTS if photos else 1, smallest - 1))
        each_step = min(asked.backbone_ways, len(data.counts)) * min(max(WIDE_INPUTS, shots + 1), smallest)
        cost = max(1, data.x[0, 0].numel() / BUDGET_PIXELS) * COSTS.get(backbone, 1)
        enough = min(PASSES * len(data.x) / each_step, BUDGET_INPUTS / each_step / cost, defaults.backbone_steps)
        fitted["backbone_steps"] = max(LEAST_STEPS, round(enough))
    settings = defaults.changed({**fitted, **changes})
    if frozen and settings.backbone_steps:
        raise InputError("A pretrained backbone is frozen, so backbone_steps must be 0.")
    if settings.steps:
        check_sizes(data, max(2, settings.ways), settings.shots + settings.queries)
    if settings.backbone_steps:
        check_sizes(data, 2, settings.backbone_shots + 1)
    return settings


def _name(backbone: Backbone) -> str | None:
    if backbone == OWN or not isinstance(backbone, nn.Module | str | None):
        raise InputError(f"The backbone must be a torch.nn.Module, or a name such as 'conv4'; got {backbone!r}.")
    if isinstance(backbone, str) and backbone not in BUILT_IN and Path(backbone).expanduser().is_dir():
        return str(Path(backbone).expanduser().resolve())
    return OWN if isinstance(backbone, nn.Module) else backbone


def _version(name: str, earlier: FewShotModel | None) -> tuple[str | None, str | None]:
    """A pretrained backbone's revision and digest: those of the run to start from, or else the latest."""
    if earlier is not None and earlier.plan.backbone == name:
        return earlier.plan.revision, earlier.plan.backbone_digest
    return pretrained(name).revision, pretrained(name).digest


def _earlier(folder: Path, backbone: Backbone) -> FewShotModel:
    saved = read_settings(folder)
    if "form" not in saved:
        raise InputError(f"{folder} holds no single few-shot model to start from.")
    if is_pretrained(backbone) and saved.get("backbone_digest"):  # it may have moved, and its digest tells
        return load_model(folder, saved, _name(backbone))
    return load_model(folder, saved, backbone if isinstance(backbone, nn.Module) else None)


def _take_backbone(network: FewShotNetwork, earlier: FewShotModel) -> None:
    shared = ("scaling.columns.", "learner.encoder.", "learner.prototype_log_scale")
    taken = {name: part for name, part in earlier.network.state_dict().items() if name.startswith(shared)}
    wanted = {name: part.shape for name, part in network.state_dict().items() if name.startswith(shared)}
    if network.plan.backbone != earlier.plan.backbone or wanted != {name: part.shape for name, part in taken.items()}:
        raise InputError(f"The run to start from has another backbone: {earlier.plan.backbone}, with its own sizes.")
    network.load_state_dict(taken, strict=False)
