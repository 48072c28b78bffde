"""A model to and from its run folder."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from homm.api.model import Blueprint, Model
from homm.domains.base import Domain
from homm.episodes import Signature
from homm.errors import RunError
from homm.language import Grammar
from homm.learners.homm.network import Network
from homm.learners.homm.settings import Settings
from homm.networks import seeded
from homm.runs.folder import (
    STORE,
    WEIGHTS,
    Location,
    new_run,
    read_settings,
    write_settings,
)
from homm.runs.saved import check_fingerprint, read_weights, reading_settings, write_training_report, write_weights
from homm.training.workplace import default_device


def build_network(blueprint: Blueprint, domain: Domain | None) -> Network:
    with seeded(blueprint.seed):
        latent = blueprint.settings.latent
        own = (domain.encoder(latent), domain.decoder(latent)) if domain else (None, None)
        network = Network(blueprint.signature, blueprint.settings, Grammar(blueprint.phrases), *own)
    return network.to(default_device())


def save(model: Model, out: Location, overwrite: bool = False) -> None:
    folder = Path(out).expanduser()
    if not _holds(folder, model):
        with new_run(folder, overwrite) as staging:
            write_run(model, staging)
    model.store.write(folder / STORE)


def write_run(model: Model, folder: Path) -> None:
    """Fill an empty folder with the model, and a report of its training."""
    write_model(model, folder)
    blueprint = model.blueprint
    introduction = f"The {blueprint.preset} preset, seed {blueprint.seed}."
    write_training_report(folder, f"HoMM on {blueprint.domain}", model.curves, introduction)


def write_model(model: Model, folder: Path, **more: Any) -> None:
    write_settings(folder, {"learner": "homm", "fingerprint": model.fingerprint, **asdict(model.blueprint), **more})
    write_weights(folder, model.network, model.record)
    model.store.write(folder / STORE)


def load_model(folder: Path, saved: dict[str, Any], domain: Domain | None) -> Model:
    with reading_settings(folder):
        signature = Signature(**{**saved["signature"], "categories": tuple(saved["signature"]["categories"])})
        blueprint = Blueprint(
            *(saved[key] for key in ("domain", "preset", "seed")),
            signature,
            Settings(**saved["settings"]),
            saved["phrases"],
            saved["own_modules"],
        )  # type: ignore[call-arg]
    if blueprint.own_modules and domain is None:
        raise RunError(
            f"{folder} was trained with {blueprint.domain}'s own encoder or decoder. "
            f"Pass it back in: homm.load(path, domain={blueprint.domain}(...))."
        )
    network = build_network(blueprint, domain)
    model = Model(network, blueprint, read_weights(folder, network))
    check_fingerprint(folder, saved.get("fingerprint"), model.fingerprint)
    model.store.read(folder / STORE)
    return model


def _holds(folder: Path, model: Model) -> bool:
    try:
        return read_settings(folder).get("fingerprint") == model.fingerprint and (folder / WEIGHTS).exists()
    except RunError:
        return False
