"""Meta-training."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np

from homm.api.model import Blueprint, Model
from homm.api.saving import build_network, write_run
from homm.domains.base import Domain
from homm.domains.cards import Cards
from homm.domains.polynomials import Polynomials
from homm.episodes import Signature
from homm.errors import InputError
from homm.learners.homm.learner import HommLearner
from homm.learners.homm.settings import preset_settings
from homm.runs.folder import Location, new_run
from homm.training.batches import Batches
from homm.training.epochs import EpochBatches
from homm.training.loop import checked_seed, default_device, fit

SCALING_TASKS, SCALING_ROWS = 1024, 1024


def train(
    domain: Domain | str,
    learner: str = "homm",
    preset: str = "default",
    seed: int = 0,
    out: Location | None = None,
    *,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Train on a domain, or on the built-in "polynomials" or "cards", and write the run to `out` if given.

    Further keywords change the preset's settings, as in `steps=500`.
    """
    if learner != "homm":
        raise InputError(f"Unknown learner {learner!r}; the learners are: homm.")
    seed = checked_seed(seed)
    with nullcontext() if out is None else new_run(out, overwrite) as folder:
        trainee, batches, blueprint = prepare(_domain(domain, seed), preset, seed, **settings)
        curves = fit(trainee, batches, seed, progress)
        trainee.conclude(batches.everything(np.random.default_rng([seed, 0, 3])).to(default_device()))
        model = Model(trainee.network, blueprint, curves)
        if folder is not None:
            write_run(model, folder)
    return model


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
    return HommLearner(network, settings, batches.workload()), batches, blueprint


def _domain(domain: Domain | str, seed: int) -> Domain:
    if domain in ("polynomials", "cards"):
        return Cards() if domain == "cards" else Polynomials(seed=seed)
    if not isinstance(domain, Domain):
        raise InputError(f"The domain must be 'polynomials', 'cards' or an instance of homm.Domain; got {domain!r}.")
    if not isinstance(getattr(domain, "signature", None), Signature):
        raise InputError(f"{type(domain).__name__} needs a signature, as in `signature = homm.Signature(inputs=1)`.")
    return domain
