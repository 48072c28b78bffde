"""A few-shot model to and from its run folder."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import nn

from homm.errors import RunError
from homm.fewshot.model import FewShotModel
from homm.fewshot.network import OWN, FewShotNetwork, Form, Plan
from homm.files.intensity import Window
from homm.learners.fewshot import Goal
from homm.learners.names import learner_class
from homm.runs.folder import write_settings
from homm.runs.saved import check_fingerprint, read_weights, reading_settings, write_weights
from homm.training.workplace import default_device


def write_model(model: FewShotModel, folder: Path, **more: Any) -> None:
    write_settings(folder, {"fingerprint": model.fingerprint, **asdict(model.plan), **more})
    write_weights(folder, model.network, model.record)


def load_model(folder: Path, saved: dict[str, Any], backbone: nn.Module | str | None) -> FewShotModel:
    """`backbone` is the user's own module, or where to find a pretrained one that has moved."""
    with reading_settings(folder):
        form = saved["form"]
        plan = Plan(
            saved["learner"],
            saved["backbone"],
            saved["revision"],
            Form(tuple(form["shape"]), form["images"], tuple(form["columns"]), tuple(form["categories"])),
            Goal(**saved["goal"]),
            learner_class(saved["learner"]).defaults.changed(saved["settings"]),
            saved["seed"],
            saved.get("backbone_digest"),
            Window.from_saved(saved.get("window")),
        )
    if plan.backbone == OWN and not isinstance(backbone, nn.Module):
        raise RunError(f"{folder} was trained with your own backbone. Pass it back in: homm.load(path, backbone=...).")
    if plan.pretrained and isinstance(backbone, str | Path):
        plan = replace(plan, backbone=str(backbone))
    network = FewShotNetwork(plan, backbone if isinstance(backbone, nn.Module) else None)
    record = read_weights(folder, network)
    model = FewShotModel(network.to(default_device()), record)
    check_fingerprint(folder, saved.get("fingerprint"), model.fingerprint)
    return model
