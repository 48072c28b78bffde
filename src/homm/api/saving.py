"""A model to and from its run folder."""

from __future__ import annotations

import json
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
    REPORT,
    RESULTS,
    STORE,
    WEIGHTS,
    Location,
    new_run,
    read_settings,
    write_json,
    write_settings,
)
from homm.runs.tensors import read_tensors, write_tensors
from homm.training.loop import default_device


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
    # Plotting takes half a second to import, and loading a model does not need it.
    from homm.report.page import Section, write_page
    from homm.report.plots import learning_curves

    write_model(model, folder)
    write_json(folder / RESULTS, {"curves": model.curves})
    blueprint = model.blueprint
    write_page(
        folder / REPORT,
        f"HoMM on {blueprint.domain}",
        f"The {blueprint.preset} preset, seed {blueprint.seed}.",
        [Section("Learning curves", "Training losses.", figure=learning_curves([model.curves]))],
    )


def write_model(model: Model, folder: Path, **more: Any) -> None:
    write_settings(folder, {"learner": "homm", "fingerprint": model.fingerprint, **asdict(model.blueprint), **more})
    write_tensors(folder / WEIGHTS, model.network.state_dict(), curves=json.dumps(model.curves))


def load_model(folder: Path, saved: dict[str, Any], domain: Domain | None) -> Model:
    try:
        signature = Signature(**{**saved["signature"], "categories": tuple(saved["signature"]["categories"])})
        blueprint = Blueprint(
            *(saved[key] for key in ("domain", "preset", "seed")),
            signature,
            Settings(**saved["settings"]),
            saved["phrases"],
            saved["own_modules"],
        )  # type: ignore[call-arg]
    except (KeyError, TypeError) as error:
        raise RunError(f"The settings in {folder} are damaged: {error}") from None
    if blueprint.own_modules and domain is None:
        raise RunError(
            f"{folder} was trained with {blueprint.domain}'s own encoder or decoder. "
            f"Pass it back in: homm.load(path, domain={blueprint.domain}(...))."
        )
    network = build_network(blueprint, domain)
    weights, metadata = read_tensors(folder / WEIGHTS)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise RunError(f"The weights in {folder} do not fit its settings or the domain given. {error}") from None
    model = Model(network, blueprint, json.loads(metadata.get("curves", "{}")))
    if model.fingerprint != saved.get("fingerprint"):
        raise RunError(f"{folder / WEIGHTS} is damaged, or belongs to another run.")
    model.store.read(folder / STORE)
    return model


def _holds(folder: Path, model: Model) -> bool:
    try:
        return read_settings(folder).get("fingerprint") == model.fingerprint and (folder / WEIGHTS).exists()
    except RunError:
        return False
