"""Meta-trains HoMM on a domain."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from homm.api.model import Blueprint, Model
from homm.api.saving import build_network
from homm.domains.base import Domain
from homm.learners.homm.learner import HommLearner
from homm.learners.homm.settings import preset_settings
from homm.runs.tensors import digest
from homm.training.batches import Batches
from homm.training.epochs import EpochBatches
from homm.training.loop import fit
from homm.training.workplace import default_device

SCALING_TASKS, SCALING_ROWS = 1024, 1024


def train_homm(domain: Domain, preset: str, seed: int, progress: bool = True, **settings: Any) -> Model:
    trainee, batches, blueprint = prepare(domain, preset, seed, **settings)
    record = fit(trainee, batches, seed, progress, digest({"tasks": torch.tensor(batches.tasks.astype(float))}))
    trainee.conclude(batches.everything(np.random.default_rng([seed, 0, 3])).to(default_device()))
    return Model(trainee.network, blueprint, record)


def prepare(domain: Domain, preset: str, seed: int, **overrides: Any) -> tuple[HommLearner, Batches, Blueprint]:
    """The untrained learner, and the source of its batches."""
    settings = preset_settings(preset, domain.signature, **overrides)
    batches = (EpochBatches if settings.schedule == "epochs" else Batches)(domain, settings, seed)
    own = type(domain).encoder is not Domain.encoder or type(domain).decoder is not Domain.decoder
    blueprint = Blueprint(type(domain).__name__, preset, seed, domain.signature, settings, batches.grammar.phrases, own)
    network = build_network(blueprint, domain)
    if settings.modern:
        rng = np.random.default_rng(seed)
        rows = batches.rows(rng.permutation(len(batches.tasks))[:SCALING_TASKS], SCALING_ROWS, 1, rng)
        network.target_scale.measure(rows.y)
        if network.columns is not None:
            network.columns.standardise.measure(rows.x)
    return HommLearner(network, settings, batches.workload()).to(default_device()), batches, blueprint
